"""What every kind of imported file shares. Each kind's own keys are tested with its app."""

import re

import pytest

from hermesbridge.errors import BridgeError

KINDS = {
    "chatbridge": "read_only: false\nallow_exec: true\nexec_allowlist: git status\n",
    "identity": (
        '{\n"mappings": [{"platform": "discord", "id": 1234567890123456789, "peer": "ada"}],\n'
        '"enforce_context_peer": false\n}\n'
    ),
    "molecule": "platforms:\n  molecule-a2a:\n    enabled: true\n    extra:\n      port: 18645\n",
}
SPELLINGS = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "comments": lambda text: "# Mine.\n" + text.replace("\n", "  # a note\n"),
    "yes and no": lambda text: text.replace("true", "yes").replace("false", "No"),
    "letter case": lambda text: re.sub(r'[\w-]+(?="?:)|true|false', lambda word: word[0].upper(), text),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_imports_the_same_in_every_spelling(owner, kind):
    def report(content):
        return owner.run("import_config", owner.write(owner.folder / "file", content), "--dry-run")

    plain = report(KINDS[kind])
    assert len(plain.splitlines()) > 3
    assert {name: report(spell(KINDS[kind])) for name, spell in SPELLINGS.items()} == dict.fromkeys(SPELLINGS, plain)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{\n"boards": {}\n"mappings": []}', "line 3"),
        ('{"boards": ' + "[" * 5000 + "]" * 5000 + "}", "nested too deeply"),
        ("read_only: &loop [*loop]\n", "line 1: this alias is inside"),
        ("a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), "over 20,000 values"),
        (b"read_only: true\nworker_model: caf\xe9\n", "line 2: save the file as UTF-8"),
    ],
    ids=["comma", "deep", "loop", "aliases", "latin-1"],
)
def test_a_file_that_cannot_be_read_says_why(owner, content, cause):
    with pytest.raises(BridgeError, match=cause):
        owner.run("import_config", owner.write(owner.folder / "file", content))
