"""Guessing the admin's password."""

from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User

from hermesbridge.auth import signin

PASSWORD = "a long walk by the canal"


@pytest.fixture
def clock(owner, settings, monkeypatch):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    User.objects.create_superuser("second", password=PASSWORD)
    clock = SimpleNamespace(now=1000, monotonic=lambda: clock.now)
    monkeypatch.setattr(signin, "time", clock)
    monkeypatch.setattr(signin, "_failures", signin._Failures())
    return clock


def test_wrong_passwords_double_a_wait_which_a_right_one_ends(client, clock):
    def attempt(password, name="second"):
        return client.post("/admin/login/", {"username": name, "password": password})

    assert [attempt("wrong", f"name{number}").status_code for number in range(5)] == [200] * 5
    waits = []
    for _ in range(7):
        refused = attempt(PASSWORD)
        assert (refused.status_code, client.get("/admin/").status_code) == (429, 302)
        waits.append(int(refused["Retry-After"]))
        clock.now += waits[-1]
        assert attempt("wrong").status_code == 200
    assert waits == [30, 60, 120, 240, 480, 900, 900]
    clock.now += 900
    attempt(PASSWORD)
    assert client.get("/admin/").status_code == 200
    client.logout()
    assert [attempt("wrong").status_code for _ in range(2)] == [200, 200]


def test_a_guesser_cannot_lock_the_owner_out(client, clock):
    answers = [client.post("/admin/login/", {"username": "second", "password": "wrong"}) for _ in range(6)]
    assert " login</code>" in answers[-1].text
    client.get(signin.new_path())
    assert client.get("/admin/").status_code == 200
