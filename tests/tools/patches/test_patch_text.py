"""Reading a patch and rewriting one file's bytes."""

import codecs
import hashlib

import pytest

from hermesbridge.errors import BridgeError
from tools.patches import content, parser

HEAD = "--- a/f\n+++ b/f\n"
ABC = b"a\nb\nc\n"
TWICE = b"def one():\n    x = 1\n    return x\n\ndef two():\n    x = 1\n    return x\n"


def envelope(body):
    return f"*** Begin Patch\n*** Update File: f\n{body}*** End Patch\n"


def patched(data, patch):
    [edit] = parser.parse(patch)
    return content.rewrite(edit, data).data


def refusal(data, patch):
    with pytest.raises(BridgeError) as caught:
        patched(data, patch)
    return caught.value


@pytest.mark.parametrize(
    "patch",
    [
        HEAD + "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n",
        HEAD + "@@ -70,9 +3,1 @@\n a\n-b\n+B\n c",
        HEAD + "@@ -1 +1 @@\n a\n-b\n+B\n c\n\n\n",
        HEAD + "@@ ... @@\n-b\n+B\n",
        HEAD + "@@\n-b\n+B\n",
        HEAD + "-b\n+B\n",
        "Here it is:\n```diff\n" + HEAD + "@@ -2 +2 @@\n-b\n+B\n```\nDone.",
        (HEAD + "@@ -1,3 +1,3 @@\n a\n-b\n+B\n c\n").replace("\n", "\r\n"),
        "\ufeff--- f.orig\t2026-01-01 10:00:00\n+++ f\t2026-01-01 10:00:01\n@@ -2 +2 @@\n-b\n+B\n",
        "Subject: x\n\n- a note\n---\n f | 2\n\ndiff --git a/f b/f\n" + HEAD + "@@ -2 +2 @@\n-b\n+B\n-- \n2.39.5\n",
        envelope("@@\n a\n-b\n+B\n"),
        envelope("-b\n+B\n\n"),
        envelope("@@ a\n-b\n+B\n c\n*** End of File\n"),
        "apply_patch <<'EOF'\n" + envelope("@@ -9,1 +9,1 @@\n-b\n+B\n") + "EOF\n",
        "```\n  *** Begin Patch \n *** Update File:  f\n@@\n-b\n+B\n *** End Patch\n```",
        envelope("@@\n-b\n+B\n").replace("\n", "\r\n"),
    ],
)
def test_what_models_get_wrong_is_forgiven(patch):
    assert patched(ABC, patch) == b"a\nB\nc\n"


@pytest.mark.parametrize("wrap", [lambda body: HEAD + body, envelope])
@pytest.mark.parametrize(
    ("before", "body", "after"),
    [
        (b"a\n\nb\n", " a\n\n-b\n+B\n", b"a\n\nB\n"),
        (b"a\r\nb\r\n", " a\n+n\n b\n", b"a\r\nn\r\nb\r\n"),
        (b"a\r\nb\nc\r\nd\n", "-b\n-c\n+B\n+C\n+D\n d\n", b"a\r\nB\nC\r\nD\r\nd\n"),
        (b"a\r\n", "+top\n a\n", b"top\r\na\r\n"),
        (b"a\nb", "-b\n+B\n", b"a\nB"),
        (b"a\r\nb", " b\n+c\n", b"a\r\nb\r\nc"),
        (b"a\nb", " a\n-b\n", b"a"),
        (b"a\nb", "-b\n\\ No newline at end of file\n+b\n", b"a\nb\n"),
        (b"a\nb\n", "-b\n+b\n\\ No newline at end of file\n", b"a\nb"),
        (codecs.BOM_UTF8 + b"a\n", "-a\n+A\n", codecs.BOM_UTF8 + b"A\n"),
        (codecs.BOM_UTF8 + b"a\n", "+top\n a\n", codecs.BOM_UTF8 + b"top\na\n"),
        (codecs.BOM_UTF8 + b"a\n", "-a\n+\ufeffA\n", codecs.BOM_UTF8 + b"A\n"),
        ("é\r\nb\r\n".encode("utf-16"), " é\n-b\n+😀\n", "é\r\n😀\r\n".encode("utf-16")),
        ("first\nb\n".encode("utf-16-be"), "-b\n+ж\n", "first\nж\n".encode("utf-16-be")),
        (b"caf\xe9\n\x80\nb\n", "-b\n+B\n", b"caf\xe9\n\x80\nB\n"),
        (b"caf\xe9\n", "-café\n+un café\n", b"un caf\xe9\n"),
        ("é\nü\n".encode() + b"\xff\nb\n", "-b\n+B\n", "é\nü\n".encode() + b"\xff\nB\n"),
        ("a\x0cb\u2028c\rd\ne\n".encode(), "-e\n+$& \\1\n", "a\x0cb\u2028c\rd\n$& \\1\n".encode()),
        (b"-- old\nx\n", "--- old\n+++ new\n x\n", b"++ new\nx\n"),
        (b"```\na\n```\n", " ```\n-a\n+b\n ```\n", b"```\nb\n```\n"),
        (b"*** End Patch\na\n", " *** End Patch\n-a\n+b\n", b"*** End Patch\nb\n"),
        (ABC, "-c\n+C\n@@\n-a\n+A\n", b"A\nb\nC\n"),
        (ABC, "-a\n+A\n b\n@@\n b\n-c\n+C\n", b"A\nb\nC\n"),
        (b"x\nm\nx\n", "-m\n+M\n@@\n-x\n+X\n", b"x\nM\nX\n"),
    ],
)
def test_bytes_outside_the_change_stay(wrap, before, body, after):
    assert patched(before, wrap("@@\n" + body)) == after


@pytest.mark.parametrize(
    "patch",
    [
        HEAD + "@@ -6 +6 @@\n-    x = 1\n+    x = 2\n",
        HEAD + "@@ -40 +40 @@ def two():\n-    x = 1\n+    x = 2\n",
        envelope("@@ def two():\n-    x = 1\n+    x = 2\n"),
        envelope("@@\n-    x = 1\n+    x = 2\n     return x\n*** End of File\n"),
    ],
)
def test_a_line_number_an_anchor_or_the_end_chooses_a_place(patch):
    assert patched(TWICE, patch) == b"x = 2".join(TWICE.rsplit(b"x = 1", 1))


@pytest.mark.parametrize("opening", [HEAD + "@@", HEAD + "@@ -4 +4 @@", HEAD + "@@ -1 +1 @@", HEAD + "@@ -90 +90 @@"])
def test_a_hunk_that_fits_twice_is_refused(opening):
    error = refusal(TWICE, opening + "\n-    x = 1\n+    x = 2\n")
    assert error.code == "ambiguous_hunk"
    assert "lines 2, 6" in error.message


@pytest.mark.parametrize(
    ("data", "patch", "code"),
    [
        (TWICE, envelope("@@\n-    x = 1\n+    x = 2\n"), "ambiguous_hunk"),
        (TWICE, envelope("@@ def\n-    x = 1\n+    x = 2\n"), "ambiguous_hunk"),
        (TWICE, envelope("@@ def three():\n-    x = 1\n+    x = 2\n"), "patch_mismatch"),
        (ABC, envelope("@@\n+anywhere\n"), "ambiguous_hunk"),
        (ABC, HEAD + "@@ -0,0 +1 @@\n+anywhere\n", "ambiguous_hunk"),
        (ABC, HEAD + "@@\n-b\n+B\n@@\n-b\n+X\n", "invalid_patch"),
        (ABC, HEAD + "@@ -1,3 +1,3 @@\n-a\n+A\nb\n-c\n+C\n", "invalid_patch"),
        (ABC, HEAD + "@@ -1 +1 @@\n-a\n+A\nb\n-c\n+C\n", "invalid_patch"),
        (ABC, envelope("@@\n-a\n+A\n").removesuffix("*** End Patch\n"), "invalid_patch"),
        (ABC, "@@\n-a\n+A\n", "invalid_patch"),
        (ABC, "", "invalid_patch"),
        (ABC, "--- a/f\n+++ /dev/null\n@@ -1,2 +0,0 @@\n-a\n-b\n", "patch_mismatch"),
        (ABC, "diff --git a/f b/f\ndeleted file mode 100644\n", "patch_mismatch"),
        (ABC, "diff --git a/f b/f\nnew file mode 120000\n", "invalid_patch"),
        (ABC, "diff --git a/f b/f\nBinary files a/f and b/f differ\n", "binary_file"),
        (b"a\n" * 9000 + b"\0b\n", HEAD + "@@ -1 +1 @@\n-a\n+A\n", "binary_file"),
        (b"a" + b"\n" * 1_000_001, HEAD + "@@\n-a\n+A\n", "too_large"),
        (b"caf\xe9\n", HEAD + "@@\n-café\n+ж\n", "unencodable"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_what_is_unclear_or_wrong_is_refused(data, patch, code):
    assert refusal(data, patch).code == code


def test_a_mismatch_shows_the_nearest_lines_and_indentation_is_not_guessed():
    data = b"pad\n" * 50 + b"if x:\n\treturn 1\n"
    error = refusal(data, HEAD + "@@ -1,2 +1,2 @@\n if x:\n-    return 1\n+    return 2\n")
    assert error.code == "patch_mismatch"
    assert "51\tif x:\n52\t\treturn 1" in error.message
    assert "only spaces or tabs differ" in error.message
    assert "52\t\treturn 1" in refusal(data, HEAD + "@@\n-\treturn 11\n").message


def test_counts_that_are_too_high_do_not_swallow_the_next_file():
    edits = parser.parse(HEAD + "@@ -1,2 +1,2 @@\n-a\n+A\n--- a/g h\n+++ b/g h\n@@ -1 +1 @@\n-a\n+A\n")
    assert [(edit.path, len(edit.hunks[0].lines)) for edit in edits] == [("f", 2), ("g h", 2)]


def test_a_real_diff_is_believed_about_endings_and_counts():
    blob = hashlib.sha1(b"blob 3\0a\r\n").hexdigest()[:7]
    patch = f"diff --git a/f b/f\nindex {blob}..1234567 100644\n{HEAD}@@ -1,0 +2 @@\n+b\n"
    assert patched(b"a\r\n", patch) == b"a\r\nb\n"
    assert patched(b"-- a/g\n", f"diff -u a/f b/f\n{HEAD}@@ -1 +1 @@\n--- a/g\n+++ b/g\n") == b"++ b/g\n"


def test_a_file_of_equal_lines_is_refused_without_a_long_search():
    error = refusal(b"x\n" * 100_000, HEAD + "@@\n" + " x\n" * 2000 + "+y\n")
    assert error.code == "ambiguous_hunk"
    assert len(error.message) < 300


def test_an_anchor_does_not_choose_between_two_places_in_its_own_block():
    method = "    def {}(\n    ):\n        x = 1\n\n".format
    data = f"class A:\n{method('a')}{method('b')}class B:\n{method('c')}".encode()
    change = "-        x = 1\n+        x = 2\n"
    for patch in (envelope("@@ class A:\n" + change), HEAD + "@@ -90 +90 @@ class A:\n" + change):
        assert "fits at lines 4, 8, 13." in refusal(data, patch).message
    assert patched(data, envelope("@@ class B:\n" + change)) == b"2".join(data.rsplit(b"1", 1))
    assert patched(data, envelope(("@@ class A:\n" + change) * 3)) == data.replace(b"1", b"2")


def test_a_string_at_the_margin_is_not_taken_for_the_end_of_a_block():
    method = "    void {}() {{\n        Save();\n    }}\n".format
    data = f'namespace Shop\n{{\n{method("A")}    string s = @"\n}}\n";\n{method("B")}}}\n'.encode()
    change = "-        Save();\n+        Load();\n"
    assert refusal(data, envelope("@@ namespace Shop\n" + change)).code == "ambiguous_hunk"
    assert patched(data, envelope("@@ void A() {\n" + change)) == data.replace(b"Save", b"Load", 1)
