"""Patches that could land in the wrong place, or do less than they say."""

import os

import pytest


def update(*rows):
    return "\n".join(["*** Begin Patch", "*** Update File: f", *rows, "*** End Patch"])


@pytest.mark.parametrize(
    ("opening", "between"),
    [
        ("class A:", "# note"),
        ("class A:", '    s = """\nSELECT a:\n"""'),
        ("class A:", "    s = [\n1,\n]"),
        ("class A {", "#ifdef B\n#endif"),
        ("class A {", "public:"),
        ("class A\n{", "/* note\nthat goes on */"),
        ("function a() {", "    s = `\n}\n`"),
        ("def a", "# note"),
    ],
)
def test_a_line_at_the_margin_does_not_end_a_block(writer, write, opening, between):
    file = write("f", text := f"{opening}\n    a = 0\n    x()\n{between}\n    x()\n")
    hunk = [f"@@ {opening.splitlines()[0]}", "-    x()"]
    assert writer.refusal("apply_patch", patch=update(*hunk, "+    y()")).code == "ambiguous_hunk"
    assert "note" not in writer("apply_patch", patch=update(*hunk, "+    y()", *hunk, "+    z()"))
    assert file.read_bytes() == text.replace("x()", "y()", 1).replace("x()", "z()").encode()


@pytest.mark.parametrize(("first", "second"), [("def a():", "def b():"), ("a() {", "}\nb() {"), ("a:", "b:")])
def test_an_anchor_guesses_at_no_block_and_leaving_one_is_reported(writer, write, first, second):
    file = write("f", text := f"{first}\n    one\n    same\n{second}\n    two\n    same\n")
    assert writer.refusal("apply_patch", patch=update(f"@@ {first}", "-    same", "+    mine")).code == "ambiguous_hunk"
    assert "note" not in writer("apply_patch", patch=update(f"@@ {first}", "     one", "-    same", "+    mine"))
    assert file.read_bytes() == text.replace("same", "mine", 1).encode()
    note = writer("apply_patch", patch=update(f"@@ {first}", "-    two", "+    three"))["note"]
    assert f"line {text.splitlines().index('    two') + 1} of f" in note


def test_a_plain_diff_with_two_names_renames_nothing(writer, project, write):
    time, hunk = "\t2026-01-02 10:00:00.0 +0000", "@@ -1 +1 @@\n-a\n+b\n"
    for patch in (
        f"--- f{time}\n+++ f_fixed{time}\n",
        "diff -u f g\n--- f\n+++ g\n",
        f"--- gone{time}\n+++ f{time}\n",
        "diff --git a/f b/f_fixed\nindex 7898192..6178079 100644\n--- a/f\n+++ b/f_fixed\n",
    ):
        file = write("f", "a\n")
        assert writer("apply_patch", patch=patch + hunk)["files"][0]["action"] == "update"
        assert (file.read_bytes(), os.listdir(project)) == (b"b\n", ["f"])
    assert "Move to" in writer.refusal("apply_patch", patch="--- a/f\n+++ b/g\n@@\n-b\n+c\n").remedy


def test_a_read_only_file_is_not_changed(writer, write):
    (file := write("f", "a\n")).chmod(0o444)
    for refusal in (
        writer.refusal("apply_patch", patch=update("-a", "+b")),
        writer.refusal("edit", paths="f", old="a", new="b"),
        writer.refusal("write_file", path="f", content="b\n", overwrite=True),
    ):
        assert (refusal.code, "444" in refusal.cause) == ("read_only", True)
    assert file.read_bytes() == b"a\n"


def test_parting_hard_links_is_reported(writer, project, write):
    os.link(write("f", "a\n"), project / "g")
    assert "hard links" in writer("edit", paths="f", old="a", new="b")["note"]
    assert "note" not in writer("edit", paths="f", old="b", new="c")


def test_a_repeat_is_applied_if_the_mode_has_gone_back(writer, write):
    file, patch = write("f"), "diff --git a/f b/f\nold mode 100644\nnew mode 100755\n"
    for _ in range(2):
        file.chmod(0o644)
        assert "deduplicated" not in writer("apply_patch", patch=patch)
        assert file.stat().st_mode & 0o777 == 0o755
    assert writer("apply_patch", patch=patch)["deduplicated"]


def test_a_file_with_bare_carriage_returns_is_patched_by_its_lines(writer, write):
    file = write("f", "one\rtwo\r")
    writer("apply_patch", patch=update("-two", "+2", "+3"))
    assert file.read_bytes() == b"one\r2\r3\r"
