import json
import os
import tomllib

import pytest

from tests.support.files import put
from tests.support.made_up import letters
from tools.access import secret_content, stand_in_text
from tools.scanner import surveyor
from tools.scanner.surveyor import ContentSearch, Suspects

SECRET = letters(24, "settings")


@pytest.mark.parametrize(
    ("name", "text", "shown"),
    [
        (".npmrc", "//a.com/:_authToken=@\r\nalways-auth=true", "//a.com/:_authToken=\r\nalways-auth=true"),
        (".npmrc", "; _auth = @==", "; _auth = "),
        (".yarnrc", '"//a.com/:_authToken" "@"', '"//a.com/:_authToken" ""'),
        (".yarnrc.yml", "  npmAuthToken: '@'\n  npmAuthIdent: ada:@", "  npmAuthToken: ''\n  npmAuthIdent: "),
        ("bunfig.toml", 'r = { token = "@", url = "https://a.com" }', 'r = { token = "", url = "https://a.com" }'),
        ("pip.conf", "index-url = https://a.com/simple?token=@&x=1", "index-url = https://a.com/simple?token=&x=1"),
        (".git/config", '[url "https://@#a.com/"]', '[url "https://a.com/"]'),
        (".git/modules/a/b/config", "url = https://ada:p#@#a.com/x", "url = https://a.com/x"),
        (".git/config", 'helper = "!echo password=@"', 'helper = "!echo password="'),
        (".bundle/config", 'BUNDLE_GEMS__A__COM: "ada:@"', 'BUNDLE_GEMS__A__COM: ""'),
        ("gradle.properties", "storePassword=@", "storePassword="),
        ("settings.xml", "<password>@</password>", "<password></password>"),
        ("NuGet.Config", '<add key="ClearTextPassword" value="@" />', '<add key="ClearTextPassword" value="" />'),
        (".envrc", "export API_KEY=@\nuse flake", "export API_KEY=\nuse flake"),
    ],
)
def test_a_secret_is_left_out_and_the_rest_stays(tmp_path, name, text, shown):
    path = str(put(tmp_path / name, text.replace("@", SECRET).replace("#", "@")))
    assert secret_content.in_file(path)
    *lines, last = stand_in_text.of_settings(path).split("\n")[:-1]
    assert ("\n".join(lines), "This is a stand-in" in last) == (shown, True)


@pytest.mark.parametrize(
    "text",
    [
        "//a.com/:_authToken=${NPM_TOKEN}",
        "export TOKEN=$(pass show shop)",
        '"Authorization": "Bearer ${input:key}"',
        "url = https://ada@a.com/x\nurl = git@a.com:x\nurl = ssh://git@a.com:22/x",
        "fetch = +refs/heads/token:refs/remotes/origin/token",
        "url = https://the-northern-trading-company@dev.azure.com/x\nurl = ssh://Augusta.Lovelace.Byron@a.com/x",
        'export TOKEN=`pass show shop`\n"API_KEY": "<your key>"\nuse_auth = "yes"',
        "password=\nregistry=https://a.com:8080/@shop",
    ],
)
def test_settings_without_a_secret_are_left_alone(text):
    assert (secret_content.in_settings(text), secret_content.without_secrets(text)) == (set(), text)


def test_a_stand_in_still_parses(tmp_path):
    servers = put(tmp_path / ".mcp.json", json.dumps({"a": {"url": f"https://a.com/?api_key={SECRET}", "b": 1}}))
    assert json.loads(stand_in_text.of_settings(str(servers)))["a"] == {"url": "https://a.com/?api_key=", "b": 1}
    values = put(tmp_path / "secrets.toml", f'\ufeffpassword = "{SECRET}\\""\r\nuser = "ada"')
    assert tomllib.loads(stand_in_text.of_settings(str(values))) == {"password": "", "user": "ada"}


@pytest.mark.parametrize(
    ("pattern", "suspects"),
    [
        ("secrets/*", ["/p/secrets/a.json", "/p/secrets/b"]),
        ("/secrets/**", ["/p/secrets"]),
        ("secrets/**/*.json", ["/p/secrets/a.json", "/p/secrets/b/c.json"]),
        ("[S]ecrets/", ["/p/secrets"]),
    ],
)
def test_a_pattern_that_ends_in_a_star_makes_no_suspect_of_other_files(pattern, suspects):
    paths = ["/p/src", "/p/src/a.json", "/p/secrets", "/p/secrets/a.json", "/p/secrets/b", "/p/secrets/b/c.json"]
    assert [path for path in paths if Suspects([pattern]).has(path, path.rpartition("/")[2])] == suspects


def test_files_that_there_was_no_time_to_read_are_read_later(tmp_path):
    search, path = ContentSearch(), str(put(tmp_path / ".npmrc", f"_auth={SECRET}"))
    search.note_folder(str(tmp_path), 1, [path])
    search.read(0)
    assert (search.holders, search.has_work()) == (set(), True)
    search.read(60)
    assert (search.holders, search.has_work()) == ({path}, False)


@pytest.mark.parametrize("change", ["none", "file", "rules", "memory"])
def test_after_a_restart_a_folder_is_read_again_only_if_it_may_hold_a_secret(tmp_path, monkeypatch, change):
    monkeypatch.setattr(surveyor, "_CLOCK_TICK_NANOSECONDS", 0)
    plain, holder = put(tmp_path / "a" / ".npmrc", "fund=false"), put(tmp_path / "b" / ".npmrc", f"_auth={SECRET}")

    def restart(path):
        search = ContentSearch(tmp_path / "memory")
        search.note_folder(str(path.parent), 1, [str(path)])
        had_work = search.has_work()
        search.read(60)
        return had_work, bool(search.holders)

    assert [restart(plain), restart(holder)] == [(True, False), (True, True)]
    if change == "file":
        before = plain.stat()
        put(plain, f"_auth={SECRET}")
        os.utime(plain, ns=(before.st_atime_ns, before.st_mtime_ns))
    elif change == "rules":
        monkeypatch.setattr(surveyor, "_digest_of_rules", lambda: "newer")
    elif change == "memory":
        put(tmp_path / "memory", b"\xff\0")
    assert [restart(plain), restart(holder)] == [(change != "none", change == "file"), (True, True)]
