"""`edit` and `write_file`."""

import codecs
import json
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.files import tree
from tools.models import Change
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
        data = text.replace("\n", ending).encode()
        edit = Edit(FileAction.UPDATE, "f", replacement=Replacement(old, new, every=True))
        assert content.rewrite(edit, data).data == text.replace(old, new).replace("\n", ending).encode()
        assert content.rewrite(Edit(FileAction.UPDATE, "f", content=new), data).data == new.encode()


def test_a_refused_edit_changes_no_file_and_says_why(writer, project, write):
    write("good", "if x:\n    y = 1\n"), write("tabs", "pad\n" * 50 + "if x:\n\ty = 1\n"), write("empty", "")
    write("twice", "y = 1\n\ny = 1\n"), write("picture", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR y = 1"), write(".env", "y = 1")
    write("spaced", "y\u00a0= 1\n")
    before = tree(project)
    for path, old, code, said in [
        ("tabs", "if x:\n    y = 1", "patch_mismatch", "Only spaces, tabs or line breaks differ"),
        ("tabs", "    y = 1", "patch_mismatch", "51\tif x:\n52\t\ty = 1"),
        ("good", "2\t    y = 1", "patch_mismatch", "line numbers"),
        ("spaced", "y = 1", "patch_mismatch", "has U+00A0 NO-BREAK SPACE where old has U+0020 SPACE"),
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
    assert "Did you mean" not in writer.refusal("read", paths="goo*").message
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


def test_overwriting_must_be_asked_for_and_keeps_only_the_mode(writer, project, write):
    (file := write("f", "a\r\nb\r\nc\r\n".encode("utf-16"))).chmod(0o750)
    refusal = writer.refusal("write_file", path="f", content="x")
    assert (refusal.code, "overwrite" in refusal.remedy) == ("exists", True)
    note = writer("write_file", path="f", content="é\nb\n", overwrite=True)["note"]
    assert "was not UTF-8, and now is; it had CRLF line endings, and now has LF" in note
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == ("é\nb\n".encode(), 0o750)
    [entry] = writer("write_file", path="f", content="é\nc\nd\n", overwrite=True)["files"]
    assert entry == {"path": "f", "action": "update", "added": 2, "removed": 1}
    write("old", "Il a été fermé à côté.\n".encode("cp1252"))
    writer("write_file", path="old", content="日本語", overwrite=True)
    assert (project / "old").read_bytes() == "日本語".encode()
    assert writer("write_file", path="g", content="a\nb\n", overwrite=True)["files"][0]["action"] == "add"
    writer("write_file", path="g", content="a\r\nb\r\n", overwrite=True)
    assert (project / "g").read_bytes() == b"a\r\nb\r\n"
    write("a.pdf", b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n")
    for path, code in [("a.pdf", "binary_file"), (".git/config", "protected_path"), ("../x", "outside_roots")]:
        assert writer.refusal("write_file", path=path, content="x", overwrite=True).code == code


def test_what_was_saved_since_a_read_is_not_overwritten(writer, write):
    def overwrite(text):
        return {"path": "f", "content": text, "overwrite": True}

    file = write("f", "one\n")
    writer("read", paths="f")
    write("f", "one\nthe owner's\n")
    assert writer.refusal("write_file", **overwrite("two\n")).code == "file_changed"
    writer("edit", paths="f", old="one", new="1")  # That shows the client nothing of the new line.
    assert writer.refusal("write_file", **overwrite("two\n")).code == "file_changed"
    assert file.read_bytes() == b"1\nthe owner's\n"

    writer("read", paths=str(file))
    writer("edit", paths="f", old="1", new="one")
    writer("write_file", **overwrite("two\n")), writer("write_file", **overwrite("three\n"))
    write("f", "three\nagain\n")
    assert writer.refusal("write_file", **overwrite("four\n")).code == "file_changed"


def test_a_repeat_is_a_retry_only_for_a_short_time(writer, write):
    file, call = write("f", "</ul>"), {"paths": "f", "old": "</ul>", "new": "<li></ul>"}
    writer("edit", **call)
    assert "retry" in writer("edit", **call)["note"]
    Change.objects.update(at=timezone.now() - timedelta(minutes=3))
    assert "deduplicated" not in writer("edit", **call)
    assert file.read_bytes() == b"<li><li></ul>"


@pytest.mark.parametrize(
    ("there", "old", "said"),
    [
        ("It’s", "It's", "has U+2019 RIGHT SINGLE QUOTATION MARK where {} has U+0027 APOSTROPHE"),
        ("a - b", "a – b", "where {} has U+2013 EN DASH"),
        ("to\u200btal", "total", "has U+200B ZERO WIDTH SPACE, which {} lacks"),
        ("total", "to\xadtal", "lacks U+00AD SOFT HYPHEN, which {} has"),
        ("pаy", "pay", "CYRILLIC SMALL LETTER A where {} has U+0061"),
        ("cafe\u0301", "café", "U+0301 COMBINING ACUTE ACCENT"),
    ],
)
def test_a_mismatch_names_the_character_that_looks_the_same(writer, write, there, old, said):
    write("f", f"“first”\n{'long ' * 100}{there}; “more”\n{there}\n")
    assert said.format("old") in writer.refusal("edit", paths="f", old=old, new="x").cause
    patch = f"--- f\n+++ f\n@@ -3 +3 @@\n-{old}\n+x\n"
    assert said.format("the patch") in writer.refusal("apply_patch", patch=patch).cause


def test_a_glob_edits_the_files_that_hold_the_text(writer, project, write):
    for name in ("a.py", "src/b.py", "src/deep/c.py", "src/d.txt", "out/e.py", ".ssh/f.py"):
        write(name, "old\r\nline\r\n")
    write("src/other.py", "old\n"), write(".gitignore", "out/\n")

    def edited(glob):
        files = writer("edit", paths=glob, old="old\nline", new="new")["files"]
        writer("undo_patch")
        return [file["path"] for file in files]

    assert edited("*.py") == ["a.py"]
    assert edited(f"{project}/src/*.{{py,txt}}") == ["src/b.py", "src/d.txt"]
    assert edited("**/*.py") == ["a.py", "src/b.py", "src/deep/c.py"]
    assert writer.refusal("edit", paths="*.rs", old="old", new="new").code == "patch_mismatch"
    assert writer.refusal("edit", paths="../*.py", old="old", new="new").code == "outside_roots"


@pytest.mark.parametrize("layout", [{"indent": 1, "ensure_ascii": False}, {}])
def test_a_notebooks_cell_is_edited_as_read_shows_it(writer, write, layout):
    def notebook(*source):
        output = {"output_type": "stream", "text": ['print("é")\n']}
        cells = [{"cell_type": "code", "outputs": [output], "source": source}, {"cell_type": "raw", "source": "a = 1"}]
        return json.dumps({"cells": cells}, **layout).encode()

    file = write("n.ipynb", notebook("a = 1\n", 'print("é")'))
    assert '2\ta = 1\n3\tprint("é")' in writer("read", paths="n.ipynb")
    assert "in cells 1, 2" in writer.refusal("edit", paths="n.ipynb", old="a = 1", new="b").cause
    writer("edit", paths="n.ipynb", old='1\nprint("é")', new='2\nb = "\\n"\nprint("ü")')
    assert file.read_bytes() == notebook("a = 2\n", 'b = "\\n"\n', 'print("ü")')
    writer("edit", paths="n.ipynb", old='"raw"', new='"markdown"')
    assert json.loads(file.read_bytes())["cells"][1]["cell_type"] == "markdown"


def test_a_reply_gives_paths_that_can_be_handed_back(writer, project, write):
    write("~/a"), write("sub/b")
    assert writer("find", text="text").splitlines() == ["sub/b:1: text", "./~/a:1: text"]
    assert writer("read", paths="./~/a") == "1\ttext"
    assert writer("find", text="absent") == "[No matches.]"
    [entry] = writer("edit", paths="b", old="text", new="x", workdir="sub")["files"]
    assert entry["path"] == str(project / "sub/b")
