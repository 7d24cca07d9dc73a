"""What `doctor` says of Honcho and the plugin, for an old Hermes and a current one."""

import pytest

from hermesbridge import config

RISKY = {"peerName": "ada", "pinUserPeer": True, "userPeerAliases": {"discord:1": "ada"}}
SAFE = {"sessionStrategy": "per-session", "writeFrequency": "turn"}


def choose_honcho(owner, version, *, bundled=True):
    code = owner.install_hermes(version)
    if bundled:
        owner.write(code / "plugins/memory/honcho/__init__.py", "")
    owner.write(owner.hermes / "config.yaml", "memory: {provider: honcho}\n")


def statuses(owner):
    return {name.removeprefix("honcho:"): finding.status for name, finding in owner.doctor("honcho").items()}


def test_each_risky_setting_of_an_old_hermes_is_named_for_its_profile(owner):
    assert owner.status("honcho") == "ok"
    choose_honcho(owner, "0.19.0")
    owner.write(owner.hermes / "profiles/coder/config.yaml", "memory: {provider: honcho}\n")
    owner.write(owner.hermes / "honcho.json", {"hosts": {"hermes": RISKY, "hermes_coder": SAFE}})
    assert statuses(owner) == {"coder": "ok", **{f"default:{key}": "warn" for key in RISKY | SAFE}}
    owner.write(owner.hermes / "honcho.json", "{")
    assert owner.status("honcho:default") == "fail"


def test_a_current_hermes_gets_only_the_warnings_that_still_hold(owner):
    choose_honcho(owner, "0.21.5")
    owner.write(owner.hermes / "honcho.json", RISKY)
    assert statuses(owner) == {"default:pinUserPeer": "warn", "default:userPeerAliases": "warn"}


def test_a_missing_provider_fails(owner):
    choose_honcho(owner, "0.22.2", bundled=False)
    owner.write(owner.hermes / "honcho.json", {"peerName": "ada"})
    assert statuses(owner) == {"default:provider": "fail"}
    assert "hermes plugins install honcho" in owner.doctor("honcho")["honcho:default:provider"].fix
    owner.write(owner.hermes / "plugins/honcho/__init__.py", "")
    assert statuses(owner) == {"default": "ok"}


def test_honcho_that_is_off_for_want_of_a_peer_fails_until_the_plugin_gives_one(owner):
    choose_honcho(owner, "0.21.5")
    assert statuses(owner) == {"default:peer": "fail"}
    config.change({"fallback_peer": "ada"})
    assert statuses(owner) == {"default:peer": "fail"}
    owner.run("connect", "hermes")
    assert statuses(owner) == {"default": "ok"}


@pytest.mark.parametrize(("isolation", "status"), [("host", "fail"), ("in_process", "ok")])
def test_plugins_in_another_process_cannot_set_peers(owner, isolation, status):
    owner.write(owner.hermes / "config.yaml", f"plugins: {{isolation: {isolation}}}\n")
    said = owner.run("connect", "hermes")
    finding = owner.doctor("plugin")["plugin:default"]
    assert finding.status == status
    assert ("plugins.isolation" in finding.fix) == ("plugins.isolation" in said) == (status == "fail")
