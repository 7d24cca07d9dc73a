"""What the file tools and the sandbox keep from a client, and what they leave alone, with the default settings."""

import io
import json
import zipfile

import pytest
import trustme

from tests.support.files import put, tree
from tests.support.made_up import github_token, letters, private_key
from tests.tools.access.stored import everything_in

pytestmark = pytest.mark.needs("landlock", "bwrap")

PASSWORD = "pw" + letters(14, "password")
TOKEN = github_token("hiding")
KEY_LINE = private_key().splitlines()[1]
HIDDEN = {
    ".pypirc": f"[pypi]\npassword = {PASSWORD}\n",
    ".netrc": f"machine example.com login ada password {PASSWORD}\n",
    ".aws/credentials": f"[default]\naws_secret_access_key = {PASSWORD}\n",
    ".docker/config.json": json.dumps({"auths": {"example.com": {"auth": PASSWORD}}}),
    "credentials.json": json.dumps({"client_secret": PASSWORD}),
    "infra/terraform.tfstate": json.dumps({"password": PASSWORD}),
    "prod.env": f"DATABASE={PASSWORD}\n",
    "deploy": private_key(),
    "ignored/account.json": json.dumps({"private_key": private_key()}),
    "notes from windows.txt": f"my token: {TOKEN}\r\n".encode("utf-16"),
    ".env.example": f"TOKEN={TOKEN}\n",
}


def leaks(text):
    return [secret for secret in (PASSWORD, TOKEN, KEY_LINE) if secret in text.replace("\0", "")]


def read(sh, name):
    return sh.client.call("read", paths=str(sh.folder / name))


def find(sh, text, **more):
    return sh.client.call("find", text=text, path=str(sh.folder), include_ignored=True, **more).text


def test_credentials_and_files_that_hold_a_key_or_token_reach_no_client_and_no_copy(sh, tmp_path):
    sh.repository(**{".gitignore": "ignored/\n"})
    for name, content in HIDDEN.items():
        put(sh.folder / name, content)
    before = tree(sh.folder)
    for name in HIDDEN:
        path = str(sh.folder / name)
        assert read(sh, name).code == "protected_path", name
        assert sh.client.call("write_file", path=path, content="x", overwrite=True).code == "protected_path"
    for secret in (PASSWORD, TOKEN, KEY_LINE):
        assert find(sh, secret[:10]).startswith("[No matches.")
        assert find(sh, secret[:10] + ".*", regex=True).startswith("[No matches.")
    said = sh.out("find . -name .git -prune -o -type f -exec cat {} +; git status --porcelain")
    assert (leaks(said), said.count("This is a stand-in"), "??" in said) == ([], len(HIDDEN), False)
    assert sh.can("rm deploy", "mv .aws open", "echo >> prod.env", "mv ignored node_modules") == []
    assert all(tree(sh.folder)[name] == before[name] for name in HIDDEN)

    for name in HIDDEN:
        (sh.folder / name).unlink()
    sh.out("true")
    sh.server.run("backup", tmp_path / "backup")
    assert leaks(everything_in(sh.server.home) + everything_in(tmp_path / "backup")) == []


def test_none_of_them_can_be_attached_to_a_task(sh):
    sh.server.run("config", "set", "allow_delegate", "true")  # Setup found no Hermes.
    client = sh.server.client("--allow", "workbench,delegate")
    for name, content in HIDDEN.items():
        path = str(put(sh.folder / name, content))
        assert client.call("hermes_chat", message="Look", attachments=[path]).code == "protected_path", name


def test_files_of_settings_are_shown_without_their_tokens(sh):
    sh.repository()
    sh.git("remote", "add", "origin", f"https://ada:{PASSWORD}@example.com/shop.git")
    sh.git("config", "http.extraheader", f"Authorization: Bearer {PASSWORD}")
    put(sh.folder / ".npmrc", f"@shop:registry=https://example.com/\r\n//example.com/:_authToken={PASSWORD}\r\n")
    put(sh.folder / "web" / ".npmrc", "//example.com/:_authToken=${NPM_TOKEN}\n")
    said = sh.out("git remote -v; git config --list; cat .npmrc; git commit -qm Empty --allow-empty; git add -A")
    said += read(sh, ".npmrc").text + read(sh, ".git/config").text + find(sh, "example.com")
    assert leaks(said) == []
    assert "origin\thttps://example.com/shop.git (fetch)" in said
    assert said.count("@shop:registry=https://example.com/") == 3
    assert find(sh, PASSWORD[:6]).startswith("[No matches.")
    assert sh.git("status", "--porcelain") == "A  web/.npmrc\n?? .npmrc\n"
    edits = [{"path": str(sh.folder / name), "content": "x", "overwrite": True} for name in (".npmrc", "web/.npmrc")]
    assert [sh.client.call("write_file", **edit).is_error for edit in edits] == [True, False]
    assert leaks(everything_in(sh.server.home)) == []


def test_what_is_plainly_no_secret_is_an_ordinary_file(sh):
    deck = io.BytesIO()
    with zipfile.ZipFile(deck, "w") as archive:
        archive.writestr("Index/Document.iwa", "slides")
    plain = {
        "launch.key": deck.getvalue(),
        "old talk.key/Index.zip": deck.getvalue(),
        "ca.pem": trustme.CA().cert_pem.bytes(),
        ".env.sample": "PORT=\n",
        ".env/pyvenv.cfg": "home = /usr/bin\n",
        "locales/en/credentials.json": '{"title": "Sign in"}',
        "node_modules/tls/test.js": private_key("package"),
        "manual.md": "Set TOKEN to ghp" + "_" + "x" * 36,
    }
    for name, content in plain.items():
        put(sh.folder / name, content)
    before = tree(sh.folder)
    assert [name for name in plain if read(sh, name).is_error] == []
    sh.out("mkdir /tmp/plain && cp -r . /tmp/plain && mv /tmp/plain copy")
    assert tree(sh.folder / "copy") == before
    removed = sh("rm -r copy launch.key ca.pem .env*")
    assert sh.client.call("undo_patch", change_id=removed["change_id"]).json["ok"]
    assert (sh.folder / "launch.key").read_bytes() == deck.getvalue()


def test_a_token_that_git_has_or_a_client_wrote_hides_nothing(sh):
    public, made_up = github_token("in git"), github_token("of a client")
    sh.repository(**{"config.js": f"key = '{public}'\n", "fixture": private_key("in git")})
    sh.git("gc", "-q")
    put(sh.folder / "config.js", f"// Edited by the owner\r\nkey = '{public}'\r\n")
    assert not sh.client.call("write_file", path=str(sh.folder / "test.js"), content=f"{made_up}\n").is_error
    sh.out("echo more >> test.js; mv test.js moved.js; mkdir dist; cp config.js fixture dist")
    assert public in read(sh, "config.js").text
    assert made_up in read(sh, "moved.js").text
    assert public in read(sh, "dist/config.js").text
    put(sh.folder / "dist" / "built by the owner.js", f"'{public}'")
    assert made_up in sh.out("cat moved.js && rm -r dist moved.js")

    put(sh.folder / "config.js", f"key = '{public}'\nother = '{TOKEN}'\n")
    put(sh.folder / "deploy", private_key())
    sh.out("git update-index --add --cacheinfo 100644,$(git rev-parse :fixture),deploy")
    assert [read(sh, name).code for name in ("config.js", "deploy")] == ["protected_path"] * 2
    assert leaks(sh.out("cat config.js deploy")) == []


def test_a_file_that_a_command_gives_a_token_gets_its_old_content_back(sh):
    put(sh.folder / "app.py", "work\n")
    reply = sh("printf 'gh%s_%s' p $(seq 9 | sha1sum | cut -c1-36) > app.py")
    token = (sh.folder / "app.py").read_text(encoding="utf-8")
    assert read(sh, "app.py").code == "protected_path"
    assert token not in everything_in(sh.server.home)
    undone = sh.client.call("undo_patch", change_id=reply["change_id"]).json
    assert (sh.folder / "app.py").read_bytes() == b"work\n"
    for change_id in (reply["change_id"], undone["undo_id"]):
        assert token not in sh.client.call("changes", change_id=change_id).text


def test_a_copy_of_a_hidden_file_says_what_it_is(sh):
    lines = [f"export API_KEY={PASSWORD}", f"# OLD={PASSWORD}", f'KEY="{private_key()}"', "EMPTY=", f"{PASSWORD}=="]
    put(sh.folder / "config" / ".env", "\r\n".join(lines))
    put(sh.folder / "config" / "server.key", private_key())
    put(sh.folder / "config" / ".ssh" / "config", PASSWORD)
    sh.out("cp -r config copy && mkdir unpacked && tar c config | tar x -C unpacked")
    for folder in ("copy", "unpacked/config"):
        copies = {name: content.decode() for name, content in tree(sh.folder / folder).items() if content}
        assert sorted(copies) == [".env", ".ssh/HIDDEN.txt", "server.key"]
        assert all("This is a stand-in: Hermes Bridge hides" in text for text in copies.values())
        assert copies[".env"].splitlines()[2:] == ["# API_KEY=", "# KEY=", "# EMPTY="]


@pytest.mark.parametrize("copying", ["cp -r web copy", "cp web/.env web/.env.bak", "cp web/.npmrc api"])
def test_a_copy_of_a_stand_in_is_not_committed(sh, copying):
    sh.repository()
    put(sh.folder / "web" / ".env", f"KEY={PASSWORD}\n")
    put(sh.folder / "web" / ".npmrc", f"_auth={PASSWORD}\n")
    sh.out("mkdir api; echo fund=false > api/.npmrc; git add -A; git commit -qm Namesake")
    reply = sh(f"{copying}; git add -A && git commit -qm Copy")
    assert "is a copy of a stand-in" in reply["output"]
    assert sh.git("log", "--format=%s").split() == ["Namesake", "First"]


def test_a_builds_copy_of_a_tracked_keystore_can_be_built_again_and_cleaned(sh):
    keystore = b"\xfe\xed\xfe\xed\0\0\0\2" + PASSWORD.encode()
    sh.repository(**{".gitignore": "target/\n", "resources/test.jks": keystore})
    put(sh.folder / "target" / "by the owner" / "test.jks", keystore)
    put(sh.folder / "release" / "test.jks", keystore + b"other")
    sh.out("cp -r resources target")
    sh.out("cmp resources/test.jks target/resources/test.jks && cp -r resources target && rm -r target")
    assert "This is a stand-in" in sh.out("cat release/test.jks")


@pytest.fixture
def protect(server):
    added = []

    def add(pattern):
        server.run("config", "add", "protected_patterns", pattern)
        added.append(pattern)

    yield add
    for pattern in added:
        server.run("config", "remove", "protected_patterns", pattern)


def test_git_leaves_out_only_the_hidden_path_and_not_its_namesakes(sh, protect):
    protect("**/shop*/secrets/config.json")
    shop, other, new = (sh.folder / name for name in ("shop [1]", "other", "shop to be"))
    sh.repository(shop)
    sh.repository(other)
    for folder in (shop, new):
        put(folder / "secrets" / "config.json", PASSWORD)
    (new.parent / "other" / "secrets").mkdir()
    line = "mkdir src; echo {} > src/config.json; git init -q; git add -A; git commit -qm More"
    for folder in (shop, new):
        sh.out(line, workdir=str(folder))
        assert sh.git("show", "--name-only", "--format=", at=folder) == "src/config.json\n"
    assert sh.can("cd shop?[[]*; git add -f secrets/config.json") == []
    assert sh.out("touch secrets/config.json; git add -A; git ls-files secrets", workdir=str(other))


def test_a_pattern_with_a_slash_in_brackets_protects_what_git_would_ignore(sh, protect):
    protect("**/private/[^/]*.txt")
    put(sh.folder / "private" / "notes.txt", PASSWORD)
    put(sh.folder / "private" / "open.md", "Open")
    assert (read(sh, "private/notes.txt").code, read(sh, "private/open.md").is_error) == ("protected_path", False)
    assert find(sh, PASSWORD).startswith("[No matches.")
    said = sh.out("cat private/*")
    assert (leaks(said), "Open" in said) == ([], True)


def test_the_owner_spares_a_file_by_name_and_protects_a_deck_by_name(sh, protect):
    for pattern in ("!credentials.json", "!deploy", "launch.key"):
        protect(pattern)
    for name, content in {"credentials.json": "{}", "deploy": private_key("spared"), "launch.key": "PK\3\4"}.items():
        put(sh.folder / name, content)
    assert [read(sh, name).is_error for name in ("credentials.json", "deploy", "launch.key")] == [False, False, True]
    assert sh.can("grep stand-in deploy", "grep stand-in credentials.json", "rm launch.key") == []


def test_a_pattern_for_all_in_a_folder_makes_no_suspect_of_the_other_files(sh, protect, request):
    protect("secrets/*")
    root = sh.folder.parent  # A pattern with a slash starts there.
    secret = put(root / "secrets" / "a.json", PASSWORD)
    request.addfinalizer(secret.unlink)
    for number in range(1000):
        put(sh.folder / "src" / f"{number}.json", "open\n")
    said = sh.out("cat ../secrets/a.json src/7.json")
    assert (leaks(said), "This is a stand-in" in said, "open" in said) == ([], True, True)
    surveying = f"from tools.scanner import scanner; print(scanner.survey([{str(root)!r}], []).suspects)"
    assert sh.server.run("shell", "--no-imports", "--command", surveying).stdout.strip() == repr([str(secret)])
