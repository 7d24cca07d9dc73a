import shutil
from hashlib import sha256

import pytest

from hermesbridge import hermes
from hermesbridge.connect import rollback
from hermesbridge.connect.targets import TARGETS
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.models import Client

CURSOR = '{\n  // mine\n  "mcpServers": {\n    "other": {"url": "x"}\n  }\n}\n'


def active():
    return list(Client.objects.filter(revoked=False).values_list("name", flat=True))


def edit(file, old, new):
    assert old.encode() in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old.encode(), new.encode(), 1))


def test_the_plan_changes_nothing_and_applying_it_restores_every_byte(owner):
    owner.write(owner.user / ".cursor/mcp.json", CURSOR).chmod(0o644)
    owner.write(owner.hermes / "config.yaml", "\ufeffmodel:   x\r\nmcp_servers: {}")
    owner.write(owner.hermes / ".env", "A=1")
    (owner.hermes / "profiles" / "coder").mkdir(parents=True)
    owner.run("client", "add", "cursor")
    before = owner.files()
    for target in TARGETS:
        owner.run("connect", target)
    owner.run("connect", "hermes", "--kanban")
    connected = owner.files(), active()

    plan = owner.run("rollback")
    assert f"{owner.hermes / 'config.yaml'}: restore the saved bytes" in plan
    assert "client codex: revoke it" in plan
    assert (owner.files(), active()) == connected

    owner.run("rollback", "--apply")
    assert owner.files() == before
    assert active() == ["cursor"]
    assert "nothing to undo" in owner.run("rollback", "--apply")
    owner.run("connect", "codex")
    assert active() == ["codex", "cursor"]


def test_each_target_can_be_undone_alone_in_any_order(owner):
    owner.write(owner.hermes / "config.yaml", "model: x\n")
    before = owner.files()
    for target in TARGETS:
        owner.run("connect", target)
    assert f"`{program.NAME} rollback gemini --apply`" in owner.run("rollback", "gemini")
    left = set(TARGETS)
    for target in ("claude-desktop", "hermes", "opencode", "codex", "gemini", "cursor", "claude-code"):
        left.remove(target)
        said = owner.run("rollback", target, "--apply")
        assert said.count("Restart") == 1
        assert set(active()) == left | ({"hermes-identity"} if "hermes" in left else set())
        found = owner.doctor("registration")
        assert {name.partition(":")[2] for name in found} == (left or {""})
        assert {finding.status for finding in found.values()} == {"ok"}
        assert "nothing to undo" in owner.run("rollback", target)
    assert owner.files() == before


def test_a_target_whose_file_is_broken_can_be_tried_again_alone(owner):
    cursor = owner.write(owner.user / ".cursor/mcp.json", CURSOR)
    owner.run("connect", "cursor")
    owner.run("connect", "codex")
    edit(cursor, '"x"', "oops")
    with pytest.raises(BridgeError, match="line 4"):
        owner.run("rollback", "cursor", "--apply")
    edit(cursor, "oops", '"x"')
    owner.run("rollback", "cursor", "--apply")
    assert (cursor.read_text(encoding="utf-8"), active()) == (CURSOR, ["codex"])


def test_later_changes_stay(owner):
    cursor = owner.write(owner.user / ".cursor/mcp.json", CURSOR)
    codex, env = owner.user / ".codex/config.toml", owner.hermes / ".env"
    for target in ("cursor", "codex", "hermes"):
        owner.run("connect", target)
    edit(cursor, '"x"', '"y"')
    edit(codex, "[mcp", "model = 'mine'\n[mcp")
    edit(codex, "command =", "tool_timeout_sec = 90\ncommand =")
    owner.write(env, "API_SERVER_KEY=the-key-that-i-chose-later\n")
    owner.run("rollback", "--apply")
    assert cursor.read_text(encoding="utf-8") == CURSOR.replace('"x"', '"y"')
    assert codex.read_text(encoding="utf-8") == "model = 'mine'\n"
    assert env.read_text(encoding="utf-8") == "API_SERVER_KEY=the-key-that-i-chose-later\n"


def test_a_change_between_two_connects_stays(owner, monkeypatch):
    cursor = owner.write(owner.user / ".cursor/mcp.json", CURSOR)
    owner.run("connect", "cursor")
    edit(cursor, '"x"', '"y"')
    monkeypatch.setattr(program, "CODE", owner.folder / "moved")
    assert "Changed:" in owner.run("connect", "cursor")
    owner.run("rollback", "--apply")
    assert cursor.read_text(encoding="utf-8") == CURSOR.replace('"x"', '"y"')


def test_a_file_that_was_moved_and_linked_since_is_restored_where_it_is(owner, monkeypatch):
    cursor = owner.write(owner.user / ".cursor/mcp.json", CURSOR)
    for target in ("cursor", "codex"):
        owner.run("connect", target)
    for path in (cursor, owner.user / ".codex"):
        path.symlink_to(path.rename(owner.user / f"dotfiles{path.name}"))
    monkeypatch.setattr(program, "CODE", owner.folder / "moved")
    owner.run("connect", "cursor")
    owner.run("rollback", "--apply")
    assert cursor.is_symlink()
    assert cursor.read_text(encoding="utf-8") == CURSOR
    assert list((owner.user / ".codex").iterdir()) == []


@pytest.mark.parametrize("is_copy", [True, False])
def test_a_link_that_was_saved_over_is_undone_too_unless_it_is_another_file(owner, is_copy):
    real = owner.write(owner.user / "dotfiles/mcp.json", CURSOR)
    (link := owner.user / ".cursor/mcp.json").parent.mkdir()
    link.symlink_to(real)
    owner.run("connect", "cursor")
    link.unlink()
    owner.write(link, real.read_bytes() if is_copy else CURSOR)
    edit(link, '"x"', '"y"')
    assert (str(link) in owner.run("rollback", "--apply")) == is_copy
    assert [file.read_text(encoding="utf-8") for file in (real, link)] == [CURSOR, CURSOR.replace('"x"', '"y"')]


def test_it_needs_no_backup(owner):
    cursor = owner.write(owner.user / ".cursor/mcp.json", CURSOR)
    owner.run("connect", "cursor")
    shutil.rmtree(owner.home / "backups")
    owner.run("rollback", "--apply")
    assert cursor.read_text(encoding="utf-8") == CURSOR


def test_a_file_that_was_broken_since_waits_for_another_try(owner):
    cursor = owner.write(owner.user / ".cursor/mcp.json", CURSOR)
    owner.run("connect", "cursor")
    owner.run("connect", "codex")
    edit(cursor, '"x"', "oops")
    with pytest.raises(BridgeError, match="line 4"):
        owner.run("rollback", "--apply")
    assert not (owner.user / ".codex").exists()
    assert active() == []
    edit(cursor, "oops", '"y"')
    owner.run("rollback", "--apply")
    assert cursor.read_text(encoding="utf-8") == CURSOR.replace('"x"', '"y"')


def test_the_gateways_service_goes_only_on_request_and_is_checked(owner, monkeypatch):
    """A stand-in for Hermes, whose real command would talk to this machine's service manager."""
    unit = owner.write(owner.user / ".config/systemd/user/hermes-gateway.service", "[Unit]\n")
    stand_in = owner.write(
        owner.folder / "bin/hermes", f'#!/bin/sh\n[ "$*" = "gateway uninstall" ] && /bin/rm {unit}\n'
    )
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(stand_in.parent))
    assert hermes.binary() == stand_in
    owner.run("rollback", "--apply")
    assert "hermes gateway uninstall" in owner.run("rollback", "--include-gateway-service")
    assert unit.exists()
    assert "Removed" in owner.run("rollback", "--apply", "--include-gateway-service")
    assert not unit.exists()

    owner.write(unit, "[Unit]\n")
    owner.write(stand_in, "#!/bin/sh\necho Not applicable.\n")
    with pytest.raises(BridgeError, match=r"still installed.*Not applicable"):
        owner.run("rollback", "--apply", "--include-gateway-service")


def test_the_service_is_found_under_xdg_config_home_by_its_hashed_name(owner, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(owner.user / "settings"))
    folder, suffix = owner.user / "settings/systemd/user", sha256(bytes(owner.hermes.resolve())).hexdigest()[:8]
    owner.write(folder / "hermes-gateway.service", "Environment=HERMES_HOME=/somewhere/else\n")
    assert rollback.service_file() is None
    unit = owner.write(folder / f"hermes-gateway-{suffix}.service", f"Environment=HERMES_HOME={owner.hermes}\n")
    assert rollback.service_file() == unit
