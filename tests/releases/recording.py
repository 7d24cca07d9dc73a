"""What one version offered, stored and answered, kept as text in a folder named for it."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from tests.support.a2a import Caller
from tests.support.bridge import Client
from tests.support.processes import CHECKOUT

RELEASES = Path(__file__).parent
_NOT_KEPT = (
    "data/db.sqlite3*",
    "data/logs/*",
    "data/*.lock",
    "data/environment.json",
    "data/secret_key",
    "data/searched",
    "data/reserve",
)


class Recording:
    def __init__(self, version, bridge):
        self.folder, self.bridge = RELEASES / version, bridge
        self._places = {"@PYTHON@": sys.executable, "@CHECKOUT@": str(CHECKOUT), "@FOLDER@": str(bridge.folder)}
        self._places["@FOLDER-IN-A-BLOB@"] = bytes(bridge.folder).hex().upper()

    def write(self, name, text):
        for mark, path in self._places.items():
            text = text.replace(path, mark)
        self.folder.mkdir(exist_ok=True)
        (self.folder / name).write_text(text + "\n", encoding="utf-8", newline="\n")

    def read(self, name):
        text = (self.folder / name).read_text(encoding="utf-8")
        for mark, path in self._places.items():
            text = text.replace(mark, path)
        return text

    def save_files(self):
        """Of a bridge that has stopped."""
        paths = (path for top in ("data", "user", "project") for path in (self.bridge.folder / top).rglob("*"))
        files = {
            path.relative_to(self.bridge.folder).as_posix(): _as_text(path)
            for path in sorted(paths)
            if path.is_file() and not any(map(path.match, _NOT_KEPT))
        }
        self.write("files.json", json.dumps(files, indent=1))
        self.write("database.sql", _as_text(self.bridge.home / "db.sqlite3"))

    def restore_files(self):
        for name, text in json.loads(self.read("files.json")).items():
            (path := self.bridge.folder / name).parent.mkdir(parents=True, exist_ok=True)
            _write_back(path, text)
        _write_back(self.bridge.home / "db.sqlite3", self.read("database.sql"))


def _as_text(path):
    """A database is kept as SQL, so that the paths in it can be replaced."""
    if path.suffix != ".sqlite3":
        return path.read_bytes().decode()
    with closing(sqlite3.connect(path)) as database:
        (version,) = database.execute("PRAGMA user_version").fetchone()
        return "\n".join([*database.iterdump(), f"PRAGMA user_version={version};"])


def _write_back(path, text):
    if path.suffix != ".sqlite3":
        path.write_bytes(text.encode())
        return
    with closing(sqlite3.connect(path)) as database:
        database.executescript(text)


def answers(bridge):
    """What client `keeper` is told of everything that is stored. Asking changes none of it."""
    keeper = Client(bridge, "keeper")
    tasks = keeper.call("hermes_tasks_list").json
    return {
        "tasks": tasks,
        "each task": [keeper.call("hermes_task_get", task_id=task["bridge_task_id"]).json for task in tasks["tasks"]],
        "conversations": keeper.call("hermes_contexts").json,
        "workers": keeper.call("agents").json,
        "A2A tasks": Caller(keeper).call("ListTasks", includeArtifacts=True),
        "identity": keeper.rest("GET", "identity/").json(),
        "a file": keeper.call("read", paths="notes.txt").text,
    }


def assert_holds(now, then, place=""):
    """A mapping may have gained keys. Nothing else may differ."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert key in now, f"{place}/{key} is gone"
            assert_holds(now[key], value, f"{place}/{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then, strict=True)):
            assert_holds(*pair, f"{place}/{index}")
    else:
        assert now == then, place
