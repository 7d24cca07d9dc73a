"""Changing one entry of a configuration file leaves the rest of it alone."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ruamel.yaml import YAML
from ruamel.yaml.compat import StringIO

from hermesbridge.formats import config_file, trees
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib import nested
from hermesbridge.lib.nested import MISSING

ENTRY = {"command": "C:\\Zoë's $HOME: #1\\python.exe", "args": ["yes", "1.0", "--x"], "env": {"A": "${B}"}}
FILES = [
    ("a.yaml", "# top\nservers:\n    one:   {url: 'x'}   # mine\n\n    # between\n\nlast: 0x1F\n"),
    ("a.yaml", "\ufeffservers:\r\n  one:\r\n    args:\r\n    - a\r\n    -   b\r\nz: yes\r\n"),
    ("a.yaml", "---\nservers:\n  one:\n    note: |\n      text\n      # not a comment\n\nz: 2020-01-01\n...\n"),
    ("a.yaml", "base: &base\n  url: x\nservers:\n  one: *base\nz: .nan\n"),
    ("a.yaml", "base: &base\n  url: x\nservers:\n  one:\n    <<: *base\n"),
    ("a.yaml", "servers:\n  one:\n    empty:\n\n# 😀 below\nz: 1\n"),
    ("a.yaml", "servers:\n  one: 1\r\nz: 1\n"),
    ("a.yaml", "servers:\r  one: 1\rz: 1\r"),
    ("a.json", '{\n\t"z": 1.50,\n\t"servers": {\n\t\t"one": {"url": "http://x/#,}"} // mine\n\t}\n}'),
    ("a.json", '\ufeff/* top */\r\n{\r\n    "servers": {\r\n        "one": "\\u00e9"\r\n    },\r\n}\r\n'),
    ("a.toml", '# top\nz = 0x1F\n\n[servers.one]  # mine\nurl   = "x"\n'),
    ("a.toml", "[servers.one]\r\nurl = 'x'\r\n"),
]


@pytest.mark.parametrize(("name", "text"), FILES)
def test_adding_and_removing_an_entry_gives_the_same_bytes(name, text):
    added = config_file.put(name, text.encode(), ("servers", "new"), ENTRY)
    assert config_file.load(name, added)["servers"]["new"] == ENTRY
    assert config_file.put(name, added, ("servers", "new"), MISSING) == text.encode()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("a.yaml", text) for text in ("", "# kept", "---\n# kept\n", "servers: # kept\n", "servers: {} # kept\n")),
        *(("a.yaml", text) for text in ("z: 1 # kept", "{z: 1} # kept\n", "servers: {a: 1} # kept", "servers: ~\n")),
        *(("a.json", text) for text in ("", "{}", '{"z":1}', '{"servers": null}', '{"servers": {"a": 1,} /* kept */}')),
        *(("a.toml", text) for text in ("", "z = 1 # kept", "servers = {a = {b = 1}} # kept\n", "servers.a.b = 1\n")),
        ("a.toml", "[servers.a]\n[other] # kept\n[servers.b]\n[last]\n"),
    ],
)
def test_an_entry_goes_into_any_shape_of_file(name, text):
    added = config_file.put(name, text.encode(), ("servers", "new"), ENTRY)
    again = config_file.put(name, added, ("servers", "new"), ENTRY | {"command": "other"})
    assert config_file.load(name, again)["servers"]["new"] == ENTRY | {"command": "other"}
    assert (b"kept" in again) == ("kept" in text)


def test_of_a_key_that_is_given_twice_the_last_is_read_and_changed():
    text = b"servers:\n  a: 1\nz: 1\nservers:\n  b: 2\n"
    assert config_file.load("a.yaml", text)["servers"] == {"b": 2}
    assert config_file.put("a.yaml", text, ("servers", "c"), 3) == text + b"  c: 3\n"


def test_list_items_keep_their_comments():
    text = b"enabled:\n    # first\n    - a  # why a\n    - b\n    # about c\n    - c\nz: 1\n"
    assert config_file.put("a.yaml", text, ["enabled"], ["a", "c", "d"]) == (
        b"enabled:\n    # first\n    - a  # why a\n    # about c\n    - c\n    - d\nz: 1\n"
    )


def test_an_env_file_keeps_its_other_lines():
    text = b"# mine\nexport A='x y'\n\nKEY=weak\nB=\"two\nlines\""
    changed = config_file.put(".env", text, ["KEY"], "strong")
    assert changed == text.replace(b"weak", b"strong")
    assert config_file.put(".env", changed, ["NEW"], "a b") == changed + b'\nNEW="a b"\n'


@pytest.mark.parametrize(
    ("name", "data", "line"),
    [
        ("a.yaml", b"a: 1\nb: 'SECRET\nc: 2\n", 2),
        ("a.yaml", b"a: 1\nb: 2\n\tc: SECRET\n", 3),
        ("a.yaml", b"a: 1\nb: SECRET\xff\n", 2),
        ("a.json", b'{\n"a": SECRET}', 2),
        ("a.json", b"\n/* SECRET\n{}", 2),
        ("a.toml", b"a = 1\n\nSECRET\n", 3),
        (".env", b"A=1\n\nB='SECRET\n", 3),
    ],
)
def test_a_bad_file_is_named_by_line_and_never_quoted(name, data, line):
    with pytest.raises(FormatError) as error:
        config_file.load(name, data)
    assert error.value.line == line
    assert "SECRET" not in str(error.value)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.yaml", "a:\n\tb: 1\n", "tabs"),
        ("a.yaml", "a:\u00a01\nb: 2\n", "no-break space"),
        ("a.toml", "a =\u00a01\n", "no-break space"),
        ("a.json", "```json\n{}\n```\n", "``` lines"),
    ],
)
def test_a_cause_that_is_hard_to_see_is_named(name, text, cause):
    with pytest.raises(FormatError, match=cause):
        config_file.load(name, text.encode())


def test_a_file_that_cannot_be_written_out_again_is_refused():
    with pytest.raises(FormatError, match="something else"):
        config_file.put("a.yaml", b"{[a]: b}", ["new"], 1)


def test_a_change_that_would_reach_an_alias_is_refused():
    with pytest.raises(FormatError, match="alias"):
        config_file.put("a.yaml", b"servers: &all\n  one: 1\ncopy: *all\n", ("servers", "new"), 2)


_KEY = st.sampled_from("abc")
_VALUE = st.recursive(
    st.none() | st.booleans() | st.integers(0, 9) | st.sampled_from(["", "x", "a: b", "#", "é\"'", "no"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_KEY, inner, max_size=3),
    max_leaves=8,
)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(_KEY, _VALUE), st.lists(_KEY, min_size=1, max_size=3), _VALUE | st.just(MISSING), st.booleans())
@pytest.mark.heavy
def test_any_entry_of_any_tree_can_be_set(tree, keys, value, compact):
    if value is MISSING and nested.get(tree, keys) is MISSING:
        return
    try:
        expected = trees.changed(tree, keys, value)
    except FormatError:
        return
    yaml = YAML(typ="safe", pure=True)
    yaml.version, yaml.default_flow_style = (1, 1), None if compact else False
    yaml.dump(json.loads(json.dumps(tree)), out := StringIO())
    for name, text in (("a.yaml", out.getvalue()), ("a.json", json.dumps(tree, indent=None if compact else 2))):
        assert config_file.load(name, config_file.put(name, text.encode(), keys, value)) == expected
