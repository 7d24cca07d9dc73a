import json

import pytest

from hermesbridge import config
from hermesbridge.auth import clients
from hermesbridge.errors import BridgeError
from hermesbridge.formats import nodes
from hermesbridge.models import Client
from tools import importers
from tools.models import Root, RootGrant, Rule

TOKEN = "Old_token-of-ChatBridge-0123456789abcdefghi"
SETTINGS = {
    "read_only": False,
    "allow_patch": True,
    "allow_exec": True,
    "allow_save": True,
    "port": 18111,
    "tunnel_host": "bridge.example.com",
    "agents_enabled": True,
    "agents_max_workers": 3,
    "worker_provider": "custom",
    "worker_model": "org/model:free",
    "hermes_bin": "/opt/hermes/bin/hermes",
}
RULES = ["git status", "npm test", 'pytest -k "a: b; #c"']


def own_style(folders):
    settings = "".join(f"{key}: {str(value).lower()}\n" for key, value in SETTINGS.items())
    return f"approved_roots: {', '.join(folders)}\nexec_allowlist: {'; '.join(RULES)};\n{settings}"


def real_yaml(folders):
    settings = "".join(f"{key}: {json.dumps(value)}\n" for key, value in SETTINGS.items())
    listed = "".join(f"  - {folder}\n" for folder in folders)
    return f"---\napproved_roots:\n{listed}exec_allowlist: {json.dumps(RULES)}\n{settings}"


def shouted(text):
    lines = (line.partition(":") for line in text.splitlines())
    return "\n".join(
        key.upper() + colon + value.replace("true", "Yes").replace("false", "NO") for key, colon, value in lines
    )


def state():
    return config.show(), [*map(str, Root.objects.all())], [*map(str, Rule.objects.all())], [*Client.objects.all()]


@pytest.fixture
def folders(owner):
    paths = [owner.user / "Zoë's app", owner.user / "b"]
    for path in paths:
        path.mkdir()
    return [str(path) for path in paths]


@pytest.fixture
def run(owner):
    def run(content, *flags):
        return owner.run("import_config", owner.write(owner.hermes / "chatbridge.yaml", content), *flags)

    return run


@pytest.mark.parametrize(
    "write",
    [
        own_style,
        real_yaml,
        lambda folders: "\ufeff" + own_style(folders).replace("\n", "\r\n"),
        lambda folders: real_yaml(folders).replace("\n", "\r\n").encode("utf-16"),
        lambda folders: own_style(folders).encode("utf-16-be"),
        lambda folders: "# Mine\n" + own_style(folders).replace("\n", "  # it's a note\n"),
        lambda folders: shouted(own_style(folders)),
        lambda folders: own_style([f'"{folder}"' for folder in folders]).replace("port: ", "port:"),
        lambda folders: json.dumps(SETTINGS | {"approved_roots": folders, "exec_allowlist": RULES}, indent="\t"),
    ],
)
def test_every_key_imports_the_same_however_it_is_written(run, folders, write):
    assert "Warning" not in run(write(folders))
    settings, roots, rules, _ = state()
    assert ({key: settings[key] for key in SETTINGS}, roots, rules) == (SETTINGS, folders, RULES)


@pytest.mark.parametrize(
    "text",
    [
        r"approved_roots: C:\new\test, D:\Users\me",
        r'approved_roots: "C:\new\test", "D:\Users\me"',
        r'approved_roots: "C:\new\test, D:\Users\me"  # quoted',
        r'approved_roots: ["C:\new\test", "D:\\Users\\me"]',
        "approved_roots:\n- 'C:\\new\\test'\n- \"D:\\Users\\me\"\n",
        "approved_roots: C:\\new\\test,\n  D:\\Users\\me\n",
    ],
)
def test_windows_paths_keep_their_backslashes(text):
    value = nodes.parse(importers.as_yaml(text))["approved_roots"].value
    paths = [item.text() for item in value] if isinstance(value, list) else importers.split(value, ",")
    assert [*map(importers.unquote, paths)] == [r"C:\new\test", r"D:\Users\me"]


def test_what_cannot_be_taken_over_is_named(run):
    said = run(
        "approved_roots: C:\\code, .\nallow_pach: true\nworker_argv: a; b\nport: 0\n"
        "exec_allowlist: git pull; python3 -m pip install; docker ps; git status; a && b; bash\n"
    )
    warnings = "\n".join(line for line in said.splitlines() if line.startswith("Warning"))
    for expected in (
        "line 1: root C:\\code was left out",
        "line 1: root . was left out",
        "line 2: unknown key 'allow_pach' was not imported. Did you mean allow_patch?",
        "line 3: worker_argv is unsupported",
        "git pull is likely to need the network",
        "pip install is likely to need the network",
        "docker ps is likely to need no sandbox",
        "line 5: rule 'a && b' was left out",
        "bash: This rule amounts to a shell",
    ):
        assert expected in warnings
    assert "git status" not in warnings
    assert config.show()["port"] == 18789
    assert not Rule.objects.exclude(sandbox=True, network=False).exists()


@pytest.mark.parametrize(
    "bad",
    ["allow_exec: maybe", "agents_max_workers: 99", "port: [1]", "READ_ONLY: true", "port: 'open", "port 80", "\0"],
)
def test_a_bad_file_changes_nothing_and_names_the_line(owner, run, folders, bad):
    owner.write(owner.hermes / "chatbridge.token", TOKEN)
    before = state()
    with pytest.raises(BridgeError, match=r"line 4: .*Nothing was imported"):
        run(f"approved_roots: {folders[0]}\nexec_allowlist: a: b\nread_only: no\n{bad}\nallow_save: yes\n")
    assert state() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "no key of these kinds"), ("model: x\n", "no key of these kinds"), (b"#" * 1_100_000, "over 1 MiB")],
    ids=["empty", "foreign", "huge"],
)
def test_other_files_are_refused(run, content, cause):
    with pytest.raises(BridgeError, match=cause):
        run(content)


def test_a_dry_run_reports_the_same_and_changes_nothing(owner, run, folders):
    owner.write(owner.hermes / "chatbridge.token", TOKEN)
    before, files = state(), set(owner.home.rglob("*"))
    planned = run(own_style(folders), "--dry-run")
    assert (state(), set(owner.home.rglob("*"))) == (before, files)
    assert planned.splitlines()[1:-1] == run(own_style(folders)).splitlines()[1:]


def test_importing_again_undoes_none_of_the_owners_limits(owner, run, folders):
    owner.write(owner.hermes / "chatbridge.token", TOKEN)
    owner.run("root", "add", owner.user, "--yes")
    text = f"approved_roots: {folders[0]}\nexec_allowlist: git pull\n"
    run(text)
    assert [grant.root.path for grant in RootGrant.objects.all()] == folders[:1]
    assert not clients.named("chatbridge").remote
    Root.objects.update(read_only=True)
    Rule.objects.update(exact=True)
    owner.run("client", "revoke", "chatbridge")
    assert "revoked" in run(text)
    assert Root.objects.get(path=folders[0]).read_only
    assert Rule.objects.get().exact
    assert clients.authenticate(TOKEN) is None


def test_doctor_sees_a_change_of_meaning(owner, run):
    run("read_only: true\n")
    owner.write(owner.hermes / "chatbridge.yaml", "# A note.\r\nread_only: true\r\n")
    assert owner.status("imported_file:chatbridge.yaml") == "ok"
    owner.write(owner.hermes / "chatbridge.yaml", "read_only: false\n")
    assert owner.status("imported_file:chatbridge.yaml") == "warn"


def test_the_old_url_works_through_the_tunnel(bridge, tmp_path):
    (project := tmp_path / "project").mkdir()
    (project / "a.txt").write_text("Still here.\n", encoding="utf-8")
    (tmp_path / "chatbridge.token").write_text(TOKEN + "\r\n", encoding="utf-16")
    (file := tmp_path / "chatbridge.yaml").write_text(
        f"approved_roots: {project}\ntunnel_host: bridge.example.com\n", encoding="utf-8"
    )
    said = bridge.run("import_config", file).stdout
    assert "workbench,workers; remote" in said
    assert TOKEN not in said
    call = {"name": "read", "arguments": {"paths": ["a.txt"]}}
    response = bridge.start().request(
        "POST",
        f"/{TOKEN}/mcp",
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
        headers={"Host": "bridge.example.com", "Accept": "application/json"},
    )
    assert response.json()["result"]["content"][0]["text"] == "1\tStill here."


def test_a_no_break_space_in_a_rule_is_named(owner):
    file = owner.write(owner.user / "chatbridge.yaml", "exec_allowlist: git\u00a0status\n")
    assert "holds a no-break space" in owner.run("import_config", file)


def test_a_whole_disk_or_home_folder_is_not_approved_unasked(owner):
    (project := owner.user / "code").mkdir()
    file = owner.write(owner.folder / "chatbridge.yaml", f"approved_roots: /, ~, {project}\n")
    said = owner.run("import_config", file)
    assert "a whole disk" in said and "a whole home folder" in said
    assert [root.path for root in Root.objects.all()] == [str(project)]
