"""The files that the bridge imports, edits or only reads: each is taken, or refused in a sentence."""

import json
from contextlib import suppress

import pytest
from hypothesis import strategies as st

from hermesbridge import hermes, importer
from hermesbridge.errors import BridgeError
from hermesbridge.formats import config_file
from hermesbridge.formats.trees import FormatError
from hermesbridge.lib import nested
from hermesbridge.lib.nested import MISSING
from tests.support.fuzzing import FLOOD, damaged, flood, fuzz, mutated, quickly

YAML = [
    *(
        "&x ",
        "*x",
        "<<: *x\n",
        "? ",
        ": ",
        "- ",
        "  ",
        "#",
        "|\n",
        ">+",
        "---\n",
        "...\n",
        "%YAML 1.3\n---\n",
        "]",
        "}",
    ),
    *(
        "!!int ",
        "!!bool ",
        "!!float ",
        "!!timestamp ",
        "!!set ",
        "!!omap ",
        "!!binary ",
        "!x ",
        "2026-13-45",
        "0x_",
        "~",
    ),
    *('"\\ud800"', '"\\0"', '"\\UFFFFFFFF"', "[a]: b\n", "{a: b}: c\n", "=", "servers:\n", "new: 1\n"),
]
JSON = ["\\ud800", "\\u0000", "//", "/*", "*/", "#", ",", ":", "]", "}", "null", "NaN", '"servers": {},', '"new": 1,']
TOML = ["[servers]\n", "[[servers]]\n", "[servers.new]\n", "servers.new = 1\n", "=", ".", '"""', "nan", "]", "}", "#"]
EDITED = {
    "config.yaml": mutated(
        [
            "# top\nbase: &x\n  url: u\nservers:\n  one:\n    - a # why\n    - b\n  new: {a: [1, .nan]}\nz: 1\n",
            "servers:\n  new:\n    - a\n    - c\n  note: |\n    text\n",
            "{servers: {one: 1}, z: '2'}\n",
        ],
        YAML,
    ),
    "mcp.json": mutated(
        ['{\n  "z": [1.5, "x"],\n  "servers": { // mine\n    "new": {"a": "b"},\n    "one": 1\n  }\n}\n'], JSON
    ),
    "config.toml": mutated(
        ['z = [1, "x"]\n\n[servers.one] # mine\nurl = "u"\n[other]\n[servers.new.env]\na = 1\n', "servers = {a = 1}\n"],
        TOML,
    ),
    ".env": mutated(
        ["# mine\nexport A='x y'\n\nnew=weak # why\nB=\"two\nlines\""], ["=", "#", "new", "export ", "${A}"]
    ),
}


def encoded(text):
    return text.encode(errors="surrogatepass")


@pytest.mark.parametrize("name", EDITED)
@fuzz(70, data=st.data(), value=st.sampled_from([{"command": "é: #", "args": ["yes"]}, ["a", "b"], "x y", MISSING]))
def test_an_edit_sets_its_entry_or_is_refused(name, data, value):
    keys, value = (["new"], value and "x y") if name == ".env" else (["servers", "new"], value)
    with suppress(FormatError):
        edited = config_file.put(name, encoded(data.draw(EDITED[name])), keys, value)
        assert nested.get(config_file.load(name, edited), keys) == value


def bomb(form):
    """Under a kilobyte, and a billion values once its aliases are spelled out."""
    levels = (f"a{n + 1}: &a{n + 1} {form.replace('X', ', '.join([f'*a{n}'] * 10))}\n" for n in range(9))
    return "a0: &a0 {k: v}\n" + "".join(levels)


HOSTILE_YAML = {
    "aliases": bomb("[X]"),
    "merges": bomb("{<<: [X]}"),
    "aliases as a key": bomb("[X]") + "*a9 : 1\n",
    "a long text many times": f"a: &a {'x' * 20_000}\nb: [{'*a,' * 500}]",
    "a loop": "a: &a {b: *a}",
    "deep lists": "a: " + flood("[\n "),
    "deep blocks": flood("- "),
    "a long number": "a: 1" + flood(":1"),
    "a later version": "%YAML 1.3\n---\na: 1\n",
    "no such character": 'a: "\\UFFFFFFFF"',
}


@pytest.mark.parametrize("kind", HOSTILE_YAML)
def test_hostile_yaml_is_refused_quickly_by_every_reader(kind, tmp_path):
    (file := tmp_path / "config.yaml").write_text(HOSTILE_YAML[kind], encoding="utf-8")
    with quickly(), pytest.raises(FormatError):
        config_file.put(file.name, file.read_bytes(), ["servers", "new"], 1)
    with quickly(), pytest.raises(BridgeError, match="Nothing was imported"):
        importer.run(file, dry_run=True)
    with quickly(), pytest.raises(BridgeError, match=r"config\.yaml"):
        hermes.config(tmp_path)


@pytest.mark.parametrize(
    ("name", "start", "piece"),
    [
        *(("a.json", '{"a": ', piece) for piece in ("[", '{"a":', '"\\', '\\"', "/*", ", ", " ", "\n", "9")),
        *(("a.toml", "a = ", piece) for piece in ("[", "{a=", '"\\', "9", " ")),
        ("a.toml", "", "a."),
        *((".env", "a=", piece) for piece in (" ", "x ", '"\\', "'", "\n")),
        *(("a.yaml", "a: ", piece) for piece in ("9", " ", "'")),
    ],
)
def test_a_flood_is_edited_or_refused_quickly(name, start, piece):
    with quickly(), suppress(FormatError):
        config_file.put(name, f"{start}{flood(piece)}x".encode(), ["new"], "1")


IDENTITY = {
    "mappings": [
        {"platform": "discord", "id": "1001", "peer": "ada"},
        {"platform": "terminal", "id": "default", "peer": "a"},
    ],
    "boards": {"garden": "lin"},
    "owners": ["ada"],
    "fallback_peer": "user",
    "enforce_context_peer": True,
}
MOLECULE = {"platforms": {"molecule-a2a": {"enabled": True, "extra": {"port": 1, "shared_secret": "s", "host": "::1"}}}}
CHATBRIDGE = {"approved_roots": ["~", "~x/y"], "exec_allowlist": ["git status"], "hermes_bin": "~/h", "port": 1}
TYPED = [
    "approved_roots: ~, \"C:\\x\"\nexec_allowlist: git status; a -k 'a;b' # mine\nread_only: no\ntunnel_host: a.b\n",
    "platforms:\n molecule-a2a: &x\n  extra:\n   shared_secret: ${HOME}\n   callback_url: http://[::1]:1\n",
    json.dumps(IDENTITY, indent=1),
]


@fuzz(70, text=mutated(TYPED, [*YAML, *JSON, "${"]) | damaged([IDENTITY, MOLECULE, CHATBRIDGE]).map(json.dumps))
def test_an_import_is_taken_or_refused(owner, text):
    try:
        owner.run("import_config", "--dry-run", owner.write(owner.user / "old", encoded(text))).encode()
    except BridgeError as error:
        assert error.code == "invalid_import"


IMPORT_FLOODS = {
    "quotes": "approved_roots: " + flood('\\"'),
    "variables": "platforms: {molecule-a2a: {extra: {host: '" + flood("${") + "'}}}",
    "rules": "exec_allowlist: " + "".join(f"a {number};" for number in range(FLOOD // 10)),
    "deep JSON": '{"boards":' + "[" * 300 + flood("1,  ")[1000:] + "1" + "]" * 300 + "}",
    "a long number": '{"boards": ' + flood("9") + "}",
    "a surrogate": '{"exec_allowlist": ["\\ud800"]}',
}


@pytest.mark.parametrize("kind", IMPORT_FLOODS)
def test_a_flood_is_imported_or_refused_quickly(owner, kind):
    file = owner.write(owner.user / "old", IMPORT_FLOODS[kind])
    with quickly(), suppress(BridgeError):
        owner.run("import_config", "--dry-run", file)
