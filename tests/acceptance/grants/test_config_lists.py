"""Changing one item of a list."""

import pytest

from hermesbridge import config
from hermesbridge.errors import BridgeError


def test_one_item_is_added_and_removed_and_the_rest_stay(owner, shop):
    usual = config.show()["sandbox_hosts"]
    assert "can reach example.com" in owner.run("config", "add", "sandbox_hosts", "example.com")
    owner.run("config", "add", "sandbox_hosts", "example.com")
    assert config.show()["sandbox_hosts"] == [*usual, "example.com"]
    assert "opens more" not in owner.run("config", "remove", "sandbox_hosts", "example.com")
    assert config.show()["sandbox_hosts"] == usual


def test_an_added_pattern_is_taken_whole_and_decides(owner, shop, outcome):
    owner.write(shop / "a,b.txt", "")
    for pattern, expected in (("a,b.txt", "protected_path"), ("!a,b.txt", "ok"), ("a,b.txt", "protected_path")):
        owner.run("config", "add", "protected_patterns", pattern)
        assert outcome("codex", "read", paths=["a,b.txt"]) == expected


def test_a_mistake_changes_nothing(owner, shop):
    before = config.show()
    for mistake, words in (
        (("add", "sandbox_host", "example.com"), "Did you mean sandbox_hosts"),
        (("add", "port", "80"), "no list"),
        (("add", "sandbox_hosts", "https://example.com"), "Leave out https://"),
        (("add", "sandbox_hosts", " "), "one item"),
        (("add", "protected_patterns", "a\n!.env"), "one item"),
        (("add", "protected_patterns", "a" * 20_000), "too long"),
        (("remove", "sandbox_hosts", "example.com"), "does not hold"),
        (("reveal", "port"), "no secret"),
    ):
        with pytest.raises(BridgeError, match=words):
            owner.run("config", *mistake)
    assert config.show() == before
