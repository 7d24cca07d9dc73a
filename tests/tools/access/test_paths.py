import os
import shutil

import pytest

from hermesbridge import config, hermes
from hermesbridge.storage import data_folder
from tools.access import roots
from tools.fs import safe_open
from tools.models import Root


@pytest.fixture
def outside(tmp_path):
    folder = tmp_path / "project-private"
    folder.mkdir()
    (folder / "file").write_text("secret\n", encoding="utf-8")
    return folder


def test_with_no_root_every_tool_says_how_to_approve_one(reader):
    for tool, arguments in (("read", {"paths": "/"}), ("find", {"text": "x"}), ("view_image", {"path": "a.png"})):
        refusal = reader.refusal(tool, **arguments)
        assert refusal.code == "no_roots"
        assert "root add PATH" in refusal.message


def test_no_path_leads_out(reader, project, outside):
    (project / "link").symlink_to(outside)
    (project / "file-link").symlink_to(outside / "file")
    for path in ("../project-private/file", f"{outside}/file", "link/file", "file-link", "link/../project-private"):
        assert reader.refusal("read", paths=path).code == "outside_roots"
        assert reader.refusal("find", path=path).code == "outside_roots"
    assert reader("find", text="secret").startswith("[No matches")


@pytest.mark.parametrize("swapped", ["folder", "folder/file"])
def test_a_link_swapped_in_after_the_check_is_not_followed(reader, project, outside, write, monkeypatch, swapped):
    write("folder/file", "harmless\n")
    open_file = safe_open.open_file

    def swap_then_open(path):
        (project / swapped).rename(project / "aside")
        (project / swapped).symlink_to(outside if swapped == "folder" else outside / "file")
        return open_file(path)

    monkeypatch.setattr(safe_open, "open_file", swap_then_open)
    assert reader.refusal("read", paths="folder/file").code == "unreadable"


def test_a_root_replaced_by_a_link_opens_nothing_new(reader, project, outside):
    project.rmdir()
    project.symlink_to(outside)
    assert "approved again" in reader.refusal("read", paths="file").message
    assert reader.refusal("find", text="secret").code == "not_found"


def test_a_linked_root_works_and_a_missing_one_spoils_nothing(reader, project, outside, tmp_path):
    (tmp_path / "shortcut").symlink_to(outside)
    roots.approve(str(tmp_path / "shortcut"), read_only=True)
    shutil.rmtree(project)
    assert reader("read", paths=f"{tmp_path}/shortcut/file") == "1\tsecret"
    assert reader("find", text="secret").splitlines()[0] == f"{outside}/file:1: secret"
    assert "roots are missing" in reader("find", text="secret")


def test_a_client_has_only_its_own_roots_and_the_first_is_its_default(reader, project, outside, write):
    write("file", "project\n")
    second = roots.approve(str(outside), read_only=False)
    roots.grant(reader.client, [second])
    assert reader("read", paths="file") == "1\tsecret"
    assert reader.refusal("read", paths=f"{project}/file").code == "outside_roots"

    roots.grant(reader.client, [second, roots.named(str(project))])
    Root.objects.filter(pk=second.pk).update(enabled=False)
    assert reader.refusal("read", paths="file").code == "root_off"

    roots.grant(reader.client, [second])
    second.delete()
    assert reader.refusal("read", paths=f"{project}/file").code == "no_roots"


def test_a_nested_root_that_is_off_is_shut(reader, write):
    inner = roots.approve(str(write("inner/file").parent), read_only=False)
    Root.objects.filter(pk=inner.pk).update(enabled=False)
    assert reader.refusal("read", paths="inner/file").code == "protected_path"
    assert reader("find", text="secret").startswith("[No matches")


@pytest.mark.parametrize("name", [".env", ".ENV", "app/.env.local", "id_rsa", "Server.PEM", ".SSH/config"])
def test_protected_files_are_never_read_or_listed(reader, project, write, name):
    (project / "alias").symlink_to(write(name))
    assert reader.refusal("read", paths=name).code == "protected_path"
    assert reader.refusal("read", paths="alias").code == "protected_path"
    assert reader("find", text="secret", include_ignored=True).startswith("[No matches")
    assert reader("find", pattern="*").startswith("[No matches")
    folder, entry = ("app", ".env.local") if name.startswith("app/") else (".", name.partition("/")[0])
    write(f"{folder}/plain")
    listed = reader("read", paths=folder)
    assert "plain" in listed and entry not in listed
    assert "Did you mean" not in reader.refusal("read", paths=name[:-1] + "/x").message


def test_patterns_follow_the_setting(reader, write):
    write(".env.example"), write("private/notes"), write("docs/private/notes")
    assert reader("read", paths=".env.example") == "1\tsecret"
    config.change({"protected_patterns": "/private/"})
    assert reader.refusal("read", paths="private/notes").code == "protected_path"
    assert reader("read", paths="docs/private/notes") == "1\tsecret"


def test_both_homes_stay_shut_when_the_root_is_the_whole_disk(reader):
    roots.approve("/", read_only=False)
    workspace = hermes.home() / "kanban" / "boards" / "garden" / "workspaces" / "t_1"
    workspace.mkdir(parents=True, exist_ok=True)
    for file in (workspace / "plan", hermes.home() / "SOUL.md"):
        file.write_text("marker\n", encoding="utf-8")
    shut = (
        data_folder.token_file("reader"),
        hermes.home() / "SOUL.md",
        str(data_folder.path()).upper(),
        f"/proc/{os.getpid()}/environ",
        f"/System/Volumes/Data{data_folder.token_file('reader')}",
        "/.vol/1/2",
    )
    for path in shut:
        assert reader.refusal("read", paths=str(path)).code == "protected_path"
    assert reader("find", path=str(data_folder.path().parent), text="marker") == f"{workspace}/plan:1: marker"[1:]
