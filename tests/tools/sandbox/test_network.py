"""A client's commands share a loopback, and reach only the listed hosts. Whole projects are worked on that way."""

import base64
import hashlib
import io
import json
import socket
import ssl
import tarfile
import zipfile
from contextlib import closing, contextmanager

import pytest
import trustme

from tests.support import loopback
from tests.support.files import put
from tools.sandbox import launcher

pytestmark = pytest.mark.needs("landlock", "bwrap", "curl")

COMMIT = "git add -A && git commit -q -m \"$(cat <<'EOF'\nAdd the greeting\n\nIt's from a package.\nEOF\n)\""


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("greet.py", "WORD = 'hello'\n")
        archive.writestr("greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        archive.writestr("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("greet-1.0.dist-info/RECORD", "")
    return data.getvalue()


def tarball():
    manifest = {"name": "greet", "version": "1.0.0", "scripts": {"postinstall": "touch ../../script-ran"}}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in (("package.json", json.dumps(manifest)), ("index.js", "module.exports = 'hello'")):
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@contextmanager
def stand_in(host, tls=None):
    """Serve as both package registries, and give the address."""

    class Server(loopback.Server):
        def server_bind(self):
            self.socket.bind((host, 0))
            self.server_port = self.socket.getsockname()[1]

    class Handler(loopback.Handler):
        def do_GET(self):
            kind, data = pages.get(self.path, ("text/plain", self.headers["Host"].encode()))
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with closing(Server(Handler, tls=tls)) as server:
        address, packed, name = f"{host}:{server.server_port}", tarball(), "greet-1.0-py3-none-any.whl"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        version = {"name": "greet", "version": "1.0.0"}
        version["dist"] = {"tarball": f"https://{address}/greet.tgz", "integrity": integrity}
        about = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        pages = {
            "/simple/greet/": ("text/html", f'<a href="/{name}">{name}</a>'.encode()),
            f"/{name}": ("application/zip", wheel()),
            "/greet": ("application/json", json.dumps(about).encode()),
            "/greet.tgz": ("application/gzip", packed),
        }
        server.start()
        yield address


@pytest.fixture(scope="module")
def service():
    """The address of a service on the owner's machine."""
    with stand_in("127.0.0.1") as address:
        yield address


@pytest.fixture
def registry(sh):
    """The address of a listed registry. Like a real one, it has TLS and is reached only through the proxy."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # Through a proxy, npm checks the certificate of a bare address against the name localhost.
    authority.issue_cert("127.0.0.2", "localhost").configure_cert(tls)
    put(sh.home / "authority.pem", authority.cert_pem.bytes())
    with stand_in("127.0.0.2", tls) as address:
        sh.server.configure(sandbox_hosts=address)
        yield address


def serve(sh, line):
    """Start a server that outlives the usual timeout, and fetch a page from it with the next command."""
    sh.server.configure(exec_timeout=1)
    server = sh(line, timeout=600, yield_time_ms=1200)
    page = sh.out("until curl -fs http://localhost:8000/page; do sleep 0.1; done", timeout=30)
    sh.server.configure(exec_timeout=300)
    return server, page


def test_a_python_project_from_install_to_commit(sh, registry):
    tests = "import greet, unittest\nclass Test(unittest.TestCase):\n    def test(self): assert greet.WORD\n"
    sh.repository(**{".gitignore": ".venv\n__pycache__\n", "test_it.py": tests})
    text = f"[global]\nindex-url = https://{registry}/simple\ncert = {sh.home}/authority.pem\n"
    settings = put(sh.home / ".config/pip/pip.conf", text)
    # Running pip from the wheel that Python brings takes a second, where installing it takes five.
    wheels = "$(python -c 'import ensurepip; print(*ensurepip.__path__)')/_bundled /usr/share/python-wheels"
    install = f"python $(find {wheels} -name 'pip-*' | head -1)/pip install --disable-pip-version-check greet"
    sh.out(f"python3 -m venv --without-pip .venv && {install}")
    settings.unlink()
    assert sh.out("python -m unittest 2>&1 | tail -1") == "OK\n"
    server, page = serve(sh, "python -c 'import greet; print(greet.WORD)' > page && python -m http.server 8000")
    assert page == "hello\n"
    assert sh("curl -sS http://localhost:8000/page", client=sh.server.client())["exit_code"] == 7
    assert sh.go_on(server, kill=True)["ended_by"] == "kill"
    sh.out(COMMIT)
    assert sh.git("log", "-1", "--format=%an: %s") == "Owner: Add the greeting\n"


@pytest.mark.needs("npm")
def test_a_node_project_from_install_to_commit(sh, registry):
    manifest = {"name": "shop", "scripts": {"test": "node -p \"require('greet')\""}}
    serving = "require('http').createServer((_, reply) => reply.end(require('greet'))).listen(8000)"
    sh.repository(**{".gitignore": "node_modules\n", "package.json": manifest, "server.js": serving})
    text = f"registry=https://{registry}/\ncafile={sh.home}/authority.pem\n"
    text += "ignore-scripts=true\naudit=false\nfetch-retries=0\n"
    settings = put(sh.home / ".npmrc", text)
    assert sh.out("npm install greet && npm test 2>&1 | tail -1").endswith("\nhello\n")
    settings.unlink()
    assert not (sh.folder / "script-ran").exists()
    server, page = serve(sh, "node server.js")
    assert page == "hello"
    assert sh.go_on(server, kill=True)["ended_by"] == "kill"
    sh.out(COMMIT)
    assert sh.git("show", "--format=%s", "--name-only") == "Add the greeting\n\npackage-lock.json\npackage.json\n"


def test_only_listed_hosts_are_reached(sh, service):
    bridge = sh.server.url.removeprefix("http://")
    ways = ["curl -fsS", "curl -fsS --noproxy ''", "curl -fsS --noproxy '' --proxytunnel"]
    to_service, to_bridge = ([f"{way} http://{at}/health" for way in ways] for at in (service, bridge))
    assert sh.can(*to_service, *to_bridge) == []
    assert f"sandbox_hosts {service}`" in sh(f"{to_service[2]} | cat")["note"]
    sh.follow(sh(to_service[0])["note"])
    assert sh.can(*to_service, *to_bridge) == to_service
    assert sh.out(f"{to_service[1]} -H 'Host: other'") == service
    sh.server.configure(sandbox_hosts=f"{bridge}\n127.0.0.1")
    assert sh.can(*to_service, *to_bridge) == []


def test_the_whole_network_needs_a_rule_or_the_owners_yes(either, service):
    fetch = f"curl -fsS http://{service}/health"
    assert service in either(fetch)["note"]
    waiting = either.call(f"{fetch} | cat", network=True, yield_time_ms=0)
    either.server.run("approve", waiting["approval"]["approval_id"], "--always")
    assert either.go_on(waiting)["output"] == either.call(f"{fetch} | cat", network=True)["output"] == service
    either.server.add_rule("curl", network=True)
    assert either.call(fetch)["output"] == service
    if either.is_full:
        for line in (f"{fetch} && true", f"A=1 {fetch}", f'{fetch}"$(true)"', f"{fetch}?"):
            assert either(line)["exit_code"] == 7


def test_no_datagram_and_no_socket_file_leads_out(either, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("s") / "socket")
    with socket.create_server(path, family=socket.AF_UNIX), socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        send = f"bash -c 'echo {{}} > /dev/udp/127.0.0.1/{udp.getsockname()[1]}'"
        connect = f"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect(\"{path}\")'"
        is_open = not either.is_full and launcher.landlock_version() < 9
        assert (connect in either.can(send.format("confined"), connect)) == is_open
        either.server.sql("DELETE FROM tools_rule")
        either.server.add_rule("bash -c", network=True)
        either.call(send.format("allowed"))
        assert udp.recv(100) == b"allowed\n"
