"""Finding Hermes's command, and where its gateway listens. Nothing is called."""

import pytest

from hermesbridge import hermes
from hermesbridge.errors import BridgeError
from hermesbridge.hermes.api import Gateway

pytestmark = pytest.mark.django_db(transaction=True)
KEY = "k" * 20


@pytest.mark.parametrize(
    ("name", "content", "url"),
    [
        (".env", f'\ufeffexport API_SERVER_KEY="{KEY}"\r\nAPI_SERVER_PORT=9 # moved\r\n', "http://127.0.0.1:9"),
        ("config.yaml", f"API_SERVER_KEY: {KEY}", "http://127.0.0.1:8642"),
        (
            "config.yaml",
            f"platforms: {{api_server: {{extra: {{key: {KEY}, host: 0.0.0.0, port: 7}}}}}}",
            "http://127.0.0.1:7",
        ),
    ],
)
def test_the_gateway_is_found_afresh_wherever_hermes_keeps_it(tmp_path, monkeypatch, name, content, url):
    monkeypatch.setenv("HERMES_HOME", str(tmp_path))
    with pytest.raises(BridgeError, match=r"API is off.*connect hermes"):
        hermes.gateway()
    (tmp_path / name).write_text(content, encoding="utf-8")
    assert hermes.gateway() == Gateway(url, KEY)


def test_a_hermes_that_a_client_could_have_written_is_taken_only_if_there_is_no_other(owner, monkeypatch):
    planted = owner.write(owner.folder / "project" / "bin" / "hermes", "#!/bin/sh\n")
    planted.chmod(0o755)
    owner.run("root", "add", owner.folder / "project")
    (other := owner.write(owner.folder / "bin" / "hermes", "#!/bin/sh\n")).chmod(0o755)
    monkeypatch.setenv("PATH", f"{planted.parent}:{other.parent}")
    assert hermes.binary() == other
    monkeypatch.setenv("PATH", str(planted.parent))
    assert hermes.binary() == planted
