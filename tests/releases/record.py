"""`make release`: uses every feature of this version for real, and records what that left for later ones to open."""

import json
import os
import tempfile
from importlib import import_module
from pathlib import Path

import django

from hermesbridge import __version__
from tests.releases.names import public_names
from tests.releases.recording import RELEASES, Recording, answers
from tests.support import molecule
from tests.support.a2a import Caller, state_of
from tests.support.bridge import Bridge
from tests.support.delegating import FINAL, Delegate
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel, fail, say, script
from tests.support.processes import eventually
from tests.support.workers import Agents

PATCH = "--- a/notes.txt\n+++ b/notes.txt\n@@ -1 +1 @@\n-Café at nine\n+Café at ten\n"
CODEX = '# Mine.\nmodel = "small"\n'
SWITCHES = ("allow_patch", "allow_exec", "agents_enabled", "a2a_server_enabled")


def set_up(bridge, hermes):
    (project := bridge.folder / "project").mkdir()
    (project / "notes.txt").write_text("Café at nine\n", encoding="utf-8")
    (bridge.folder / "user" / ".codex").mkdir()
    (bridge.folder / "user" / ".codex" / "config.toml").write_text(CODEX, encoding="utf-8")
    people = {"mappings": [{"platform": "discord", "id": "1001", "peer": "ada"}], "boards": {"garden": "lin"}}
    (project / "identity-config.json").write_text(json.dumps(people), encoding="utf-8")
    bridge.env |= {"HERMES_DISABLE_LAZY_INSTALLS": "1", "PATH": f"{hermes.binary.parent}:{bridge.env['PATH']}"}
    bridge.env["TMPDIR"] = str(bridge.folder)
    settings = dict.fromkeys(SWITCHES, "true") | {"read_only": "false", "port": 0, "retention_days": 3650}
    for key, value in (settings | {"hermes_backend": "runs"}).items():
        bridge.run("config", "set", key, value)
    bridge.run("root", "add", project)
    bridge.run("rule", "add", "echo")
    bridge.run("connect", "codex")
    bridge.run("import_config", project / "identity-config.json")
    bridge.run("config", "set", "molecule_profile", "default")
    terms = ("--allow", "workbench,workers,delegate,identity", "--root", project, "--hermes-tool", "kanban")
    return Delegate(bridge, "keeper", *terms)


def use(bridge, keeper):
    assert keeper.call("apply_patch", patch=PATCH).json["ok"]
    assert keeper.call("exec_command", cmd="echo hello").json["exit_code"] == 0
    assert keeper.ask("Hello", conversation_key="kept", idempotency_key="first")["state"] == "completed"
    assert keeper.ask(script(fail(400)))["state"] == "failed"
    for tool, arguments in (("quick_task", {"task": "Hurry"}), ("lead_delegate", {"epic": "Plan"})):
        assert keeper.end_of(keeper.call(tool, project_path=".", **arguments).json["task_id"])["state"] == "completed"
    agents = Agents(keeper)
    assert agents.ended(agents.spawn("Work"))["state"] in FINAL
    asked = Caller(keeper).send(script(say("[INPUT_REQUIRED] Which one?")))
    assert state_of(Caller(keeper).send("The first", taskId=asked["id"])) == "COMPLETED"
    runtime = molecule.switch_on(bridge)
    eventually(runtime.is_healthy)
    runtime.ask("Hello from outside")
    eventually(lambda: bridge.sql("SELECT 1 FROM molecule_delivery WHERE status = 'delivered'"))
    runtime.close()
    bridge.configure(molecule_enabled=False)


def record(folder):
    model = ScriptedModel()
    toolsets = {"toolsets": ["hermes-cli", "kanban"], "platform_toolsets": {"api_server": ["kanban"]}}
    hermes, bridge = Hermes(folder, model, **toolsets).enable_api().enable_plugin(), Bridge(folder)
    recording = Recording(__version__, bridge)
    try:
        hermes.start()
        keeper = set_up(bridge, hermes)
        use(bridge.start(), keeper)
        recording.write("answers.json", json.dumps(answers(bridge), indent=1).replace(hermes.url, "@HERMES@"))
    finally:
        bridge.close()
        hermes.kill()
        model.close()
    recording.save_files()
    recording.write("names.txt", "\n".join(public_names()))


if __name__ == "__main__":
    if (RELEASES / __version__).exists():
        raise SystemExit(f"{__version__} is recorded already. Raise the version in hermesbridge/__init__.py first.")
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    import_module("hermesbridge.startup").register_apps()
    with tempfile.TemporaryDirectory() as scratch:
        record(Path(scratch).resolve())
