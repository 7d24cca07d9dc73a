"""A real bridge in a throwaway home, driven as its owner and its clients would drive it."""

import json
import re
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from dataclasses import dataclass
from itertools import count

import httpx
import psutil

from tests.support import forking
from tests.support.admin import Admin
from tests.support.processes import CHECKOUT, PATIENCE, clean_environment


@dataclass
class Reply:
    is_error: bool
    block: dict

    @property
    def text(self):
        return self.block["text"]

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def code(self):
        return self.json["error"]["code"]

    @property
    def message(self):
        return self.json["error"]["message"]


def refusal(response):
    """The status and error code of an HTTP answer."""
    return response.status_code, response.json()["error"]["code"]


class Client:
    """Raw JSON-RPC and REST with one client's token."""

    def __init__(self, bridge, name):
        self.bridge, self.name = bridge, name
        self.token = (bridge.home / "tokens" / name).read_text(encoding="utf-8")
        self.headers = {"Authorization": f"Bearer {self.token}", "Accept": "application/json"}

    def as_mcp_server(self):
        """An entry for `mcp_servers` in Hermes's configuration."""
        return {"url": f"{self.bridge.url}/mcp", "headers": {"Authorization": f"Bearer {self.token}"}}

    def rpc(self, method, **params):
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        headers = self.headers | {"Content-Type": "application/json"}
        response = self.bridge.request("POST", "/mcp", content=body, headers=headers)
        assert response.status_code == 200, response.text
        return response.json()["result"]

    def tools(self):
        return [tool["name"] for tool in self.rpc("tools/list")["tools"]]

    def call(self, tool, /, **arguments):
        result = self.rpc("tools/call", name=tool, arguments=arguments)
        [block] = result["content"]
        return Reply(result.get("isError", False), block)

    def rest(self, method, path, **options):
        return self.bridge.request(method, f"/api/v1/{path}", headers=self.headers, **options)


class Bridge:
    command = (sys.executable, str(CHECKOUT / "manage.py"))
    forks = False
    """Whether its processes are forks of one that has imported the bridge. tests/tiers.py decides."""

    def __init__(self, folder, template=None, hermes_home=None):
        self.folder, self.home = folder, folder / "data"
        self.database = self.home / "db.sqlite3"
        self.hermes_home = hermes_home or folder / "hermes"
        self.env = clean_environment(folder / "user", HERMESBRIDGE_HOME=self.home, HERMES_HOME=self.hermes_home)
        self.process, self.url = None, None
        self.http = httpx.Client(
            trust_env=False, verify=False, timeout=PATIENCE, limits=httpx.Limits(max_keepalive_connections=0)
        )
        self._names = count(1)
        self._admin = None
        if template:
            shutil.copytree(template, self.home)

    @property
    def _may_fork(self):
        return self.forks and self.command == Bridge.command

    def run(self, *arguments, check=True, **options):
        """Run a command. With any option of `subprocess.run`, it gets an interpreter of its own."""
        arguments, where = [*map(str, arguments)], {"cwd": self.folder, "env": self.env, "timeout": PATIENCE}
        if self._may_fork and not options and arguments[0] != "stdio":
            done = forking.run(arguments, **where)
        else:
            done = subprocess.run([*self.command, *arguments], capture_output=True, encoding="utf-8", **where | options)
        assert "Traceback" not in done.stderr, done.stderr
        assert not check or done.returncode == 0, done.stderr
        return done

    def start(self, port=0):
        arguments, errors = ["runserver", str(port)], self.folder / "stderr.log"
        if self._may_fork:
            self.process = forking.Fork(arguments, self.folder, self.env, errors)
        else:
            with open(errors, "ab") as file:
                self.process = subprocess.Popen(
                    [*self.command, *arguments],
                    cwd=self.folder,
                    env=self.env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=file,
                    encoding="utf-8",
                )
        address = re.search(r"http://\S+", self.process.stdout.readline())
        assert address, self.logs()
        self.url = address[0]
        return self

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.communicate(timeout=PATIENCE)
        return self.process.returncode

    def kill(self):
        self.stop(signal.SIGKILL)

    def close(self):
        if self.process and not self.process.stdout.closed:
            self.stop()
        if (self.home / "server.json").exists():  # Perhaps one that a relay started.
            self.run("stop")
        if self._admin:
            self._admin.http.close()
        self.http.close()

    def request(self, method, path, **options):
        return self.http.request(method, self.url + path, **options)

    def client(self, *flags, name=None):
        name = name or f"client{next(self._names)}"
        self.run("client", "add", name, *flags)
        return Client(self, name)

    def doctor(self, *flags):
        """Each finding, by name."""
        done = self.run("doctor", "--json", *flags, check=False)
        report = json.loads(done.stdout)
        assert report["ok"] == (done.returncode == 0) == all(check["status"] != "fail" for check in report["checks"])
        assert all(sorted(check) == ["detail", "fix", "name", "status"] for check in report["checks"])
        return {check["name"]: check for check in report["checks"]}

    def add_root(self, path, *, read_only=False, enabled=True):
        """Straight into the database, as `configure` does. Gives its id."""
        insert = "INSERT INTO tools_root (path, resolved, read_only, enabled) VALUES (?, ?, ?, ?) RETURNING id"
        return self.sql(insert, str(path), str(path), read_only, enabled)[0][0]

    def add_rule(self, command, **terms):
        """Straight into the database, as `configure` does."""
        row = {"exact": False, "sandbox": True, "network": False, "read_folders": "", "write_folders": ""} | terms
        marks = ", ?" * len(row)
        self.sql(f"INSERT INTO tools_rule (command, {', '.join(row)}) VALUES (?{marks})", command, *row.values())

    def configure(self, **settings):
        """Write settings straight into the database, unvalidated."""
        for key, value in settings.items():
            [(table,)] = self.sql(
                "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c "
                "WHERE t.type = 'table' AND t.name LIKE '%settings' AND c.name = ?",
                key,
            )
            self.sql(f"UPDATE {table} SET {key} = ?", value)

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.database, timeout=20)) as database, database:
            return database.execute(statement, parameters).fetchall()

    @property
    def admin(self):
        """The owner, signed in."""
        self._admin = self._admin or Admin(self)
        return self._admin

    def logs(self):
        files = [self.folder / "stderr.log", *self.home.glob("logs/*")]
        return "".join(file.read_text(encoding="utf-8") for file in files if file.is_file())

    def megabytes(self):
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def peak_megabytes(self):
        with open(f"/proc/{self.process.pid}/status", encoding="ascii") as status:
            return int(re.search(r"VmHWM:\s+(\d+)", status.read())[1]) / 1e3
