"""The owner reads a command's output after it has ended, and nobody else can."""

import json

from tools.commands import kept_output, owner_output
from tools.commands.process import Output


def test_the_output_of_a_command_that_failed_is_shown_and_never_stored(server, python):
    assert python("print(6 * 7, 'is <wrong>'); raise SystemExit(3)")["exit_code"] == 3
    [(pk,)] = server.sql("SELECT max(id) FROM tools_process")
    page = server.admin.get(f"tools/process/{pk}/change/")
    assert "42 is &lt;wrong&gt;" in page and "Failed with exit code 3" in page
    assert "42 is <wrong>" in server.run("processes", "show", pk).stdout
    assert json.loads(server.run("processes", "show", pk, "--json").stdout)["output"] == "42 is <wrong>\n"
    assert not any(b"42 is" in file.read_bytes() for file in server.home.glob("db.sqlite3*"))
    assert server.request("GET", owner_output.ROUTE, headers={"X-Ticket": str(pk)}).status_code == 404


def test_only_the_latest_outputs_are_kept(monkeypatch):
    monkeypatch.setattr(kept_output, "_outputs", {})
    for pk in range(kept_output.MAX_COMMANDS + 1):
        kept_output.keep(pk, Output())
    assert (kept_output.of(0), kept_output.of(1)) == (None, "")
