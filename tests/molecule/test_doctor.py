"""Each of Molecule's checks, with its thing whole and then broken."""

import socket

from hermesbridge import config, doctor, hermes
from tests.support.processes import eventually, free_port


def examine(bridge):
    found = bridge.doctor().items()
    return {name.removeprefix("molecule:"): check["status"] for name, check in found if name.startswith("molecule")}


def profile_finding(profile):
    config.change({"molecule_profile": profile, "molecule_enabled": True})
    return next(each for each in doctor.examine_named(["molecule"]) if each.name == "molecule:profile")


def test_doctor_sees_the_listener_the_secret_and_the_outbox(bridge, runtime):
    no_hermes = {"profile": "fail", "gateway": "fail"}
    assert examine(bridge) == {"listener": "ok", "secret": "ok", "callback": "ok", "outbox": "ok"} | no_hermes
    runtime.send()
    runtime.go_down()
    bridge.configure(molecule_enabled=False)
    eventually(lambda: bridge.sql("SELECT 1 FROM molecule_delivery WHERE attempts"))
    assert examine(bridge) == {"molecule": "ok"}
    with socket.create_server(("127.0.0.1", free_port())) as holder:
        bridge.configure(molecule_port=holder.getsockname()[1], molecule_secret="", molecule_enabled=True)
        bridge.configure(molecule_profile="missing", molecule_callback_url=bridge.url)
        broken = {"listener": "fail", "secret": "warn", "callback": "fail", "outbox": "warn"}
        assert examine(bridge) == broken | no_hermes
    bridge.stop()
    bridge.sql("UPDATE molecule_delivery SET queued_at = datetime('now', '-11 minutes')")
    assert examine(bridge).items() >= {"listener": "warn", "outbox": "fail"}.items()


def test_doctor_fails_a_profile_that_lacks_the_plugin_or_that_the_gateway_does_not_serve(owner):
    (owner.hermes / "profiles" / "peers").mkdir(parents=True)
    owner.install_hermes("0.22.2")
    assert "connect hermes" in profile_finding("peers").fix
    owner.install_hermes("0.19.0")
    assert "multiplex_profiles" in profile_finding("peers").fix
    owner.run("connect", "hermes")
    assert profile_finding("default").status == "ok"


def test_doctor_fails_a_profile_that_was_chosen_after_connecting(owner):
    owner.install_hermes("0.22.2")
    owner.run("connect", "hermes")
    (owner.hermes / "profiles" / "later").mkdir(parents=True)
    assert "no API_SERVER_KEY of its own" in profile_finding("later").detail


def test_doctor_warns_of_a_home_that_the_runtime_rewrites_at_each_boot(owner):
    config.change({"molecule_profile": "default", "molecule_enabled": True})
    file = hermes.home() / "config.yaml"
    file.parent.mkdir(parents=True, exist_ok=True)
    for heading, warnings in (("# Mine", []), ("# Seeded by molecule template-hermes start.sh.", ["warn"])):
        file.write_text(f"{heading}\nmodel: {{default: any}}\n", encoding="utf-8")
        found = doctor.examine_named(["molecule"])
        assert [each.status for each in found if each.name == "molecule:home"] == warnings
