"""A day's work through the tools alone, after `setup --yes`. No call fails, and the owner is hardly needed."""

import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import first_setup, registries
from tests.support.browser import chromium
from tests.support.files import put
from tests.support.processes import eventually

pytestmark = pytest.mark.needs("landlock", "bwrap", "git", "npm")

# Running pip from the wheel that Python brings takes a second, where installing it takes five.
WHEELS = "$(python -c 'import ensurepip; print(*ensurepip.__path__)')/_bundled /usr/share/python-wheels"
PIP = f"python $(find {WHEELS} -name 'pip-*' 2>/dev/null | head -1)/pip --disable-pip-version-check"
PYTHON = {
    ".gitignore": ".venv\n.env\n__pycache__\n",
    "test_it.py": "import greet, unittest\nclass Test(unittest.TestCase):\n    def test(self): assert greet.WORD\n",
    "app.py": """
import greet, wsgiref.simple_server
def app(request, respond):
    respond("200 OK", [("Content-Type", "text/html")])
    return [f"{greet.WORD} {open('.env').read().partition('=')[2]}".encode()]
wsgiref.simple_server.make_server("127.0.0.1", 8000, app).serve_forever()
""",
}
NODE = {
    ".gitignore": "node_modules\n.env\n",
    "package.json": {"name": "web", "scripts": {"test": "node -p \"require('greet')\"", "dev": "node server.js"}},
    "server.js": """
const text = `${require('greet')} ${require('fs').readFileSync('.env', 'utf8').split('=')[1]}`
const script = 'new WebSocket(`ws://${location.host}`).onmessage = event => document.body.append(event.data)'
const page = `<body><script>${script}</script>`
require('http').createServer((_, reply) => reply.end(page)).on('upgrade', (request, socket) => {
  const key = request.headers['sec-websocket-key'] + '258EAFA5-E914-47DA-95CA-C5AB0DC85B11'
  const accept = require('crypto').createHash('sha1').update(key).digest('base64')
  socket.on('error', () => {})
  socket.write('HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\n')
  socket.write(`Sec-WebSocket-Accept: ${accept}\\r\\n\\r\\n`)
  socket.write(Buffer.concat([Buffer.from([0x81, text.length]), Buffer.from(text)]))
}).listen(5173, 'localhost')
""",
}
DAYS = {
    "api": (
        PYTHON,
        f"python3 -m venv --without-pip .venv && {PIP} install greet",
        "python -m unittest",
        "python app.py",
    ),
    "web": (NODE, "npm install greet", "npm test", "npm run dev"),
}


class Day:
    """A client at work in one project, whose owner answers Always to whatever it asks."""

    def __init__(self, bridge, project):
        self.bridge, self.project, self.client = bridge, project, first_setup.Codex(bridge)
        self.questions, self.failures = 0, []

    def run(self, line, **more):
        reply = self.client.run(line, workdir=str(self.project), **more)
        while "approval" in reply:
            self.questions += 1
            self.bridge.run("approve", reply["approval"]["approval_id"], "--always")
            reply = self.client.go_on(reply, yield_time_ms=more.get("yield_time_ms", 30_000))
        while "session_id" in reply and "timeout" not in more:
            reply = self.client.go_on(reply)
        if not reply["ok"] or reply.get("exit_code") or "note" in reply:
            self.failures.append((line, reply))
        return reply

    def serve(self, line, page, **more):
        server = self.run(line, timeout=600, yield_time_ms=0, **more)
        [url] = eventually(lambda: self.client.go_on(server, yield_time_ms=100).get("urls"), "the server's link")
        page.goto(url)
        expect(page.locator("body")).to_have_text("hello world", use_inner_text=True)
        assert url in self.bridge.admin.get("")
        self.client.go_on(server, kill=True)


def test_a_python_and_a_node_project_from_install_to_push(bridge):
    home = bridge.folder / "user"

    def git(*words, at):
        return subprocess.run(
            ["git", *words], cwd=at, env=bridge.env, check=True, capture_output=True, text=True
        ).stdout

    with registries.stand_in("127.0.0.2", registries.certified(home)) as registry, chromium(home) as browser:
        put(home / ".gitconfig", "[user]\nname = Owner\nemail = owner@example.com\n[init]\ndefaultBranch = main\n")
        put(
            home / ".config/pip/pip.conf",
            f"[global]\nindex-url = https://{registry}/simple\ncert = {home}/authority.pem",
        )
        put(
            home / ".npmrc",
            f"registry=https://{registry}/\ncafile={home}/authority.pem\nignore-scripts=true\naudit=false",
        )
        code = first_setup.set_up(bridge)
        granted = bridge.run("config", "show").stdout
        assert all(host in granted for host in (registry, "pypi.org", "index.crates.io", "proxy.golang.org"))
        bridge.start()
        for name, (files, install, test, serve) in DAYS.items():
            project, remote = code / name, bridge.folder / f"{name}.git"
            for path, content in (files | {".env": "NAME=world"}).items():
                put(project / path, content)
            for words in (
                "init",
                "add -A",
                "commit -m First",
                f"clone --bare . {remote}",
                f"remote add origin {remote}",
            ):
                git(*words.split(), at=project)

            day, page = Day(bridge, project), browser.new_page()
            for line in ("git switch -c greeting", install, f"{test} 2>&1 | tail -5"):
                day.run(line)
            day.serve(serve, page, secrets=True)
            day.run("echo Greets. > NOTES.md && git add -A && git commit -m 'Add the greeting'")
            day.run("git push -u origin greeting")
            day.serve(f"{serve} 2>&1", page)
            day.run("git pull && git branch -m greet && git commit --allow-empty -m More && git push -u origin greet")

            assert (day.failures, day.questions) == ([], 2)
            assert git("log", "--format=%an: %s", "greet", at=remote).startswith("Owner: More\nOwner: Add the greeting")
            assert git("status", "-sb", at=project) == "## greet...origin/greet\n"
            assert not (project / "script-ran").exists()
