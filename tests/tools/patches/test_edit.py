"""`edit` and `write_file`."""

import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import tree
from tools.patches import content
from tools.patches.edits import Edit, FileAction, Replacement


def test_a_rename_across_files_is_one_change(writer, project, write):
    write("a.py", "def total():\n    pass\n").chmod(0o755), write("pkg/b.py", "total(total())\r\nx\r\ntotal")
    (project / "link.py").symlink_to("a.py")
    before = tree(project)
    call = {"paths": ["a.py", "pkg/b.py", "./a.py", "link.py"], "old": "total", "new": "subtotal", "all": True}
    done = writer("edit", **call)
    assert [(f["action"], f["added"], f["removed"]) for f in done["files"]] == [("update", 1, 1), ("update", 2, 2)]
    assert writer("edit", **call)["deduplicated"]
    assert (project / "a.py").read_bytes() == b"def subtotal():\n    pass\n"
    assert (project / "a.py").stat().st_mode & 0o777 == 0o755
    assert (project / "pkg/b.py").read_bytes() == b"subtotal(subtotal())\r\nx\r\nsubtotal"
    writer("undo_patch", change_id=done["change_id"])
    assert tree(project) == before


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc\r\n", "a\nb", "A\nn\nB", b"A\r\nn\r\nB\r\nc\r\n"),
        (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
        (b"a\r\nb\nc\r\n", "a\nb\nc", "A\nnew\nb\nC", b"A\r\nnew\r\nb\nC\r\n"),
        (b"a\rb\r", "a\nb", "a\nn\nb", b"a\rn\rb\r"),
        (b"a\nb\n", "a\n", "", b"b\n"),
        (b"a\nb\n", "a\n", "x", b"xb\n"),
        (b"a\nb", "b", "b\n", b"a\nb\n"),
        (b"n = 1\n", 1, 2, b"n = 2\n"),
        (b"a\n", "a", r"\1 $& \n", b"\\1 $& \\n\n"),
        (codecs.BOM_UTF8 + b"a\n", "a", "é", "é\n".encode("utf-8-sig")),
        ("a\r\n".encode("utf-16"), "a", "ж\n😀", "ж\r\n😀\r\n".encode("utf-16")),
        ("é\nü\n".encode() + b"\xe9 = 1\n", "1", "2", "é\nü\n".encode() + b"\xe9 = 2\n"),
    ],
)
def test_an_edit_keeps_every_other_byte(writer, write, before, old, new, after):
    file = write("f", before)
    writer("edit", paths="f", old=old, new=new)
    assert file.read_bytes() == after


_TEXT = st.text("ab\n", max_size=12)


@settings(derandomize=True, deadline=None, max_examples=500)
@given(_TEXT, st.text("ab\n", min_size=1, max_size=3), _TEXT, _TEXT)
def test_an_edit_and_an_overwrite_give_exactly_the_new_text(start, old, end, new):
    text = start + old + end
    for ending in ("\n", "\r\n", "\r") if "\n" in text else "\n":
        for edit, expected in (
            (Edit(FileAction.UPDATE, "f", replacement=Replacement(old, new, every=True)), text.replace(old, new)),
            (Edit(FileAction.UPDATE, "f", content=new), new),
        ):
            result = content.rewrite(edit, text.replace("\n", ending).encode())
            assert result.data == expected.replace("\n", ending).encode()


def test_a_refused_edit_changes_no_file_and_says_why(writer, project, write):
    write("good", "if x:\n    y = 1\n"), write("tabs", "pad\n" * 50 + "if x:\n\ty = 1\n"), write("empty", "")
    write("twice", "y = 1\n\ny = 1\n"), write("picture", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR y = 1"), write(".env", "y = 1")
    write("spaced", "y\u00a0= 1\n")
    before = tree(project)
    for path, old, code, said in [
        ("tabs", "if x:\n    y = 1", "patch_mismatch", "Only spaces, tabs or line breaks differ"),
        ("tabs", "    y = 1", "patch_mismatch", "51\tif x:\n52\t\ty = 1"),
        ("good", "2\t    y = 1", "patch_mismatch", "line numbers"),
        ("spaced", "y = 1", "patch_mismatch", r"look like others: 'y\xa0= 1'"),
        ("empty", "y = 1", "patch_mismatch", "is empty"),
        ("twice", "y = 1", "ambiguous_hunk", "lines 1, 3"),
        ("picture", "y = 1", "binary_file", "binary"),
        ("godo", "y = 1", "not_found", "Did you mean"),
        (".env", "y = 1", "protected_path", "protected"),
        ("good", "", "invalid_arguments", "write_file"),
        ("good", "\0", "invalid_arguments", "NUL"),
    ]:
        refusal = writer.refusal("edit", paths=["good", path], old=old, new="z")
        assert (refusal.code, said in refusal.message) == (code, True), refusal.message
    assert "Did you mean" not in writer.refusal("edit", paths="goo*", old="y", new="z").message
    assert writer.refusal("edit", paths="good", old="y", new="y").code == "no_change"
    assert writer.refusal("edit", paths="tabs", old="pad", new="x" * 300_000, all=True).code == "too_large"
    assert tree(project) == before


@pytest.mark.parametrize("content", ["", "no newline", "é\r\nb\n", "\ufeffa\n", "a\rb\r", "\n\n", "*** End Patch\n"])
def test_a_new_file_holds_exactly_its_content(writer, project, content):
    done = writer("write_file", path="new/deep/f", content=content)
    assert (project / "new/deep/f").read_bytes() == content.encode()
    assert done["files"][0]["action"] == "add"
    assert writer("write_file", path="new/deep/f", content=content)["deduplicated"]
    writer("undo_patch")
    assert tree(project) == {}


def test_overwriting_must_be_asked_for_and_keeps_endings_encoding_and_mode(writer, project, write):
    (file := write("f", "a\r\nb\r\nc\r\n".encode("utf-16"))).chmod(0o750)
    refusal = writer.refusal("write_file", path="f", content="x")
    assert (refusal.code, "overwrite" in refusal.remedy) == ("exists", True)
    [entry] = writer("write_file", path="f", content="é\nb\nc\nd\n", overwrite=True)["files"]
    assert (entry["action"], entry["added"], entry["removed"]) == ("update", 2, 1)
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == ("é\r\nb\r\nc\r\nd\r\n".encode("utf-16"), 0o750)
    assert writer("write_file", path="g", content="a\nb\n", overwrite=True)["files"][0]["action"] == "add"
    writer("write_file", path="g", content="a\r\nb\r\n", overwrite=True)
    assert (project / "g").read_bytes() == b"a\r\nb\r\n"
    write("a.pdf", b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n")
    for path, code in [("a.pdf", "binary_file"), (".git/config", "protected_path"), ("../x", "outside_roots")]:
        assert writer.refusal("write_file", path=path, content="x", overwrite=True).code == code
