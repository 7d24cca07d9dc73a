"""One real gateway and one bridge for this whole folder, after nothing but `setup --yes`."""

import secrets
from contextlib import closing

import pytest

from tests.support.bridge import Bridge
from tests.support.confined import Sender, make_repository, set_up
from tests.support.files import put
from tests.support.hermes import Hermes
from tests.support.model import ScriptedModel


@pytest.fixture(scope="session")
def model():
    with closing(ScriptedModel()) as model:
        yield model


@pytest.fixture(scope="session")
def place(tmp_path_factory):
    """`code` is approved, and `outside` is not."""
    folder = tmp_path_factory.mktemp("place").resolve()
    (folder / "code").mkdir()
    put(folder / "outside" / "diary.txt", "Dear diary")
    put(folder / "outside" / "AGENTS.md", "Outside rules")
    return folder


@pytest.fixture(scope="session")
def hermes(tmp_path_factory, model, place):
    """It has a folder of its own outside the roots, notes, and a review after every turn."""
    eager = {"skills": {"creation_nudge_interval": 1}, "memory": {"nudge_interval": 1}}
    hermes = Hermes(tmp_path_factory.mktemp("hermes"), model, terminal={"cwd": str(place / "outside")}, **eager)
    put(hermes.home / "memories" / "MEMORY.md", "The spare key is under the mat.")
    put(hermes.home / "memories" / "USER.md", "The owner keeps bees.")
    put(hermes.home / "SOUL.md", "You are fond of puns.")
    yield hermes.enable_api()
    hermes.kill()


@pytest.fixture(scope="session")
def bridge(tmp_path_factory, template, hermes, place):
    with closing(Bridge(tmp_path_factory.mktemp("bridge"), template, hermes.home)) as bridge:
        set_up(bridge, hermes, place / "code")
        bridge.start()
        hermes.start()
        yield bridge


@pytest.fixture(scope="session")
def codex(bridge, model):
    return Sender(bridge, "codex", model)


@pytest.fixture
def new_sender(bridge, model):
    def new_sender(*flags):
        bridge.run("client", "add", name := f"sender{secrets.token_hex(3)}", *flags)
        return Sender(bridge, name, model)

    return new_sender


@pytest.fixture
def project(place):
    folder = make_repository(place / "code" / secrets.token_hex(4), **{"app.py": "one\ntwo\nthree\n"})
    put(folder / ".env", "PASSWORD=swordfish\n")
    return folder


@pytest.fixture(autouse=True)
def _as_at_first(bridge):
    yield
    bridge.configure(read_only=False, unlisted_commands="sandbox", agents_enabled=False, paused=False)
