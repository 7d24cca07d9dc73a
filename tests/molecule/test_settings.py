"""Which settings are refused, and what the others allow. Nothing listens and nothing is sent."""

import pytest

from hermesbridge import config
from hermesbridge.errors import BridgeError
from molecule import callbacks, listener
from molecule.models import MoleculeSettings

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def _with_a_profile(transactional_db):
    config.change({"molecule_profile": "default"})


def test_the_default_callbacks_host_and_the_listed_hosts_may_receive_replies():
    config.change({"molecule_callback_url": "https://Runtime.invalid/reply"})
    config.change({"molecule_callback_hosts": "Peer_1.invalid, 2001:db8::1, t.invalid", "tunnel_host": "t.invalid"})
    policy = callbacks.CallbackPolicy()
    assert policy.approve("") == "https://Runtime.invalid/reply"
    for url in ("http://runtime.invalid:81/x", "https://PEER_1.invalid/", "http://[2001:db8::1]:81/"):
        assert policy.approve(url) == url
    for url in ("http://sub.runtime.invalid/", "http://runtime.invalid:8645/", "https://t.invalid/mcp"):
        with pytest.raises(BridgeError, match="molecule_callback_hosts"):
            policy.approve(url)


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"molecule_profile": "", "molecule_enabled": True}, "molecule_profile"),
        ({"molecule_profile": "../default"}, "molecule_profile"),
        ({"molecule_host": "0.0.0.0"}, "molecule_secret"),
        ({"molecule_host": "http://127.0.0.1"}, "molecule_host"),
        ({"molecule_port": 0}, "molecule_port"),
        ({"molecule_callback_url": "file:///reply"}, "molecule_callback_url"),
        ({"molecule_callback_hosts": "https://peer.invalid"}, "molecule_callback_hosts"),
    ],
)
def test_unsafe_or_mistaken_settings_are_refused(values, named):
    with pytest.raises(BridgeError, match=named):
        config.change(values)


def test_a_host_beyond_loopback_never_listens_without_its_secret():
    config.change({"molecule_secret": "s", "molecule_host": "192.0.2.1", "molecule_enabled": True})
    assert listener.address() == ("192.0.2.1", 8645)
    with pytest.raises(BridgeError, match="molecule_secret"):
        config.change({"molecule_secret": ""})
    MoleculeSettings.objects.update(molecule_secret="")
    assert listener.address() is None
