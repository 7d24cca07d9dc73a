import pytest

from hermesbridge import config
from hermesbridge.errors import BridgeError

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_new_install_is_closed():
    shown = config.show()
    assert shown["read_only"] is True
    assert not any(shown[key] for key in ("allow_patch", "allow_exec", "allow_save", "agents_enabled", "tunnel_host"))


def test_values_as_people_type_them():
    config.change({"paused": " Yes", "port": "80", "download_hosts": "a.test, b.test", "tunnel_host": "X.test"})
    shown = config.show()
    assert [shown[key] for key in ("paused", "port", "download_hosts", "tunnel_host")] == [
        *(True, 80, ["a.test", "b.test"], "x.test")
    ]


def test_a_bad_value_names_its_key_and_changes_nothing():
    for key, value in (
        ("read_only", "flase"),
        ("port", "70000"),
        ("agents_max_workers", "9"),
        ("hermes_backend", "pigeon"),
        ("tunnel_host", "https://x.test/"),
        ("tunnel_host", "localhost"),
        ("hermes_api_url", "http://example.test:8642"),
        ("hermes_api_url", "http://localhost@example.test"),
        ("hermes_api_key", "clé-secrète-très-longue"),
    ):
        with pytest.raises(BridgeError, match=key):
            config.change({"allow_exec": True, key: value})
    assert config.show()["allow_exec"] is False
