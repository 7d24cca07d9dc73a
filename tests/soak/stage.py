"""A bridge with everything switched on, a project for its clients, and the one line that they all call it by."""

import http.client
import json
import re
import shutil
import sqlite3
import subprocess
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

from tests.support.bridge import Bridge, Reply
from tests.support.hermes import since
from tests.support.molecule import switch_on
from tests.support.processes import PATIENCE, eventually, free_port

SOURCES = 100
SENDING = "SELECT public_id FROM a2a_task WHERE state = 'submitted'"
_MET = f"""
SELECT 'sending', public_id FROM ({SENDING})
UNION SELECT 'a task being sent', '' FROM ({SENDING})
UNION SELECT 'the checkpoint of a ' || cause || ' open', '' FROM tools_checkpoint
UNION SELECT 'an approval ' || state || ' (' || source || ')', '' FROM hermesbridge_approval WHERE ended_at IS NULL
"""

_SET_UP = """
from django.core.management import call_command
from django.db import transaction
from hermesbridge.auth import clients
project, workshops = {project!r}, {workshops!r}
for root in (project, *workshops.values()):
    call_command("root", "add", root)
for rule in ("mktemp", "sh linger.sh"):
    call_command("rule", "add", rule)
with transaction.atomic():
    for name in (f"c{{number}}" for number in range({clients})):
        groups = clients.parse_groups("workbench,workers,delegate")
        clients.add(name, groups, root=[workshops.get(name, project)], unconfined=name in workshops)
"""


class Cut(Exception):
    """The server was killed during the call, so nobody knows whether it ran."""


class Stage:
    def __init__(self, folder, template, hermes, clients, builders=0):
        """The first `builders` of the clients each have a root of their own, and are unconfined. The rest share one."""
        self.bridge, self.model, self.port = Bridge(folder, template, hermes.home), hermes.model, free_port()
        self.bridge.forks = True
        self.project, self.workshops = folder / "project", folder / "workshops"
        workshops = {f"c{number}": str(self.workshops / f"c{number}") for number in range(builders)}
        for made in (self.project / "src", self.project / "ran", folder / "tmp", *map(Path, workshops.values())):
            made.mkdir(parents=True)
        for number in range(SOURCES):
            (self.project / "src" / f"{number}.txt").write_text(f"needle-{number}-\n" + "hay\n" * 500, encoding="utf-8")
        (self.project / "linger.sh").write_text("setsid sleep 600 &\necho up\nsleep 600\n", encoding="utf-8")
        self.bridge.env |= {"TMPDIR": str(folder / "tmp"), "HERMES_DISABLE_LAZY_INSTALLS": "1"}
        self.bridge.configure(read_only=False, allow_patch=True, allow_exec=True, agents_enabled=True, port=self.port)
        self.bridge.configure(hermes_bin=str(hermes.binary), max_turns=100, unlisted_commands="sandbox")
        set_up = _SET_UP.format(project=str(self.project), workshops=workshops, clients=clients)
        self.bridge.run("shell", "--command", set_up)
        self.tokens = {file.name: file.read_text(encoding="utf-8") for file in (self.bridge.home / "tokens").iterdir()}
        self.runtime = switch_on(self.bridge, "s3cret")
        self.seconds, self.counts = defaultdict(list), Counter()
        self.kills, self.caught_sending, self.given_up = 0, set(), False
        self._changed, self._up, self._calls = threading.Condition(), False, 0
        self._begun, self.repeats_sends, self.owner = Counter(), since("0.21"), None
        self.scripts = {}
        """The steps for prompts with an attachment, by label. ATTACHED in a step stands for the path of the copy."""

    def improvise(self, request):
        if found := re.search(r"(<[\w-]+>).*^- (.+) \(sent as", request.prompt, re.DOTALL | re.MULTILINE):
            return json.loads(json.dumps(self.scripts[found[1]]).replace("ATTACHED", found[2]))
        return None

    def start(self):
        if not self._runs():
            self.bridge.start(self.port)
        self.let_in()

    def launch(self):
        """A server that may never come to listen."""
        bridge, pipe = self.bridge, subprocess.PIPE
        command = [*bridge.command, "runserver", str(self.port)]
        return subprocess.Popen(command, cwd=bridge.folder, env=bridge.env, stdout=pipe, stderr=pipe, encoding="utf-8")

    def stop(self):
        if self._runs():
            self.bridge.stop()

    def _runs(self):
        return self.bridge.process and self.bridge.process.poll() is None

    def close(self):
        self.runtime.close()
        self.bridge.close()

    def let_in(self):
        with self._changed:
            self._up = True
            self._changed.notify_all()

    def kill(self):
        """Clients then wait for `let_in`, so that what the next start fixes can be looked at in peace."""
        with self._changed:
            self._up = False
            self.bridge.kill()
            assert self._changed.wait_for(lambda: not self._calls, PATIENCE), "A call outlived the server."
        self.kills += 1
        for what, task_id in self.stored(_MET):
            if task_id:
                self.caught_sending.add(task_id)
            else:
                self.count(f"kills with {what}")

    def wait_for_a_call_of(self, what, seconds):
        """Until the next one begins."""
        with self._changed:
            seen = self._begun[what]
            self._changed.wait_for(lambda: self.given_up or self._begun[what] > seen, seconds)

    def wait_for_calls(self, number):
        def answered():
            return sum(map(len, list(self.seconds.values())))

        goal = answered() + number
        eventually(lambda: self.given_up or answered() >= goal, f"{number} calls to be answered")

    def give_up(self):
        """After a finding, so that no client goes on waiting."""
        with self._changed:
            self.given_up = True
            self._changed.notify_all()

    def count(self, what):
        with self._changed:
            self.counts[what] += 1

    def exchange(self, what, port, path, body, headers):
        """The status and body of one POST. A connection may fail only by a kill."""
        with self._changed:
            assert self._changed.wait_for(lambda: self._up or self.given_up, PATIENCE), "The server never came back."
            assert not self.given_up, "The run was given up."
            self._calls += 1
            self._begun[what] += 1
            self._changed.notify_all()
        started = time.monotonic()
        try:
            # Far lighter than httpx, and the clients share two cores with what they test.
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as connection:
                usual = {"Content-Type": "application/json", "Accept": "application/json"}
                connection.request("POST", path, body if isinstance(body, str) else json.dumps(body), usual | headers)
                response = connection.getresponse()
                answer = response.status, response.read().decode()
                if not answer[1] and response.status != 302:
                    raise http.client.IncompleteRead(b"")
        except (OSError, http.client.HTTPException) as error:
            with self._changed:
                assert not self._up, f"{what} failed with the server up: {error!r}"
                self.counts["calls cut by a kill"] += 1
            raise Cut from None
        finally:
            with self._changed:
                self._calls -= 1
                if not self._calls:
                    self._changed.notify_all()
        self.seconds[what].append(time.monotonic() - started)
        return answer

    def call(self, client, tool, /, **arguments):
        body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": tool, "arguments": arguments}}
        status, text = self.exchange(tool, self.port, "/mcp", body, {"Authorization": f"Bearer {self.tokens[client]}"})
        if status == 503:
            return Reply(True, {"text": text})
        assert status == 200, f"{tool} got HTTP {status}: {text[:500]}"
        result = json.loads(text)["result"]
        return Reply(result.get("isError", False), result["content"][0])

    def stored(self, query):
        """Asked of a copy, since opening the real files would do the recovery that the next start is to do."""
        with tempfile.TemporaryDirectory(dir=self.bridge.folder) as folder:
            for file in self.bridge.home.glob("db.sqlite3*"):
                shutil.copyfile(file, f"{folder}/{file.name}")
            with closing(sqlite3.connect(f"{folder}/db.sqlite3")) as database:
                return database.execute(query).fetchall()

    def report(self, title):
        print(f"\n{title}")
        for what, seconds in sorted(self.seconds.items()):
            ordered = sorted(seconds)
            median, longest = ordered[len(ordered) // 2], ordered[-1]
            print(f"  {what:<18}{len(ordered):>7} answered, median {median * 1000:>6.0f} ms, longest {longest:.1f} s")
        for what, count in sorted(self.counts.items()):
            print(f"  {count:>7} {what}")
        self.seconds.clear()
        self.counts.clear()
