"""No write changes what the bytes of a file in another encoding mean."""

import hashlib

import pytest

from hermesbridge.errors import BridgeError


def each_way(writer, write, data, new):
    """Replace the last line, `x`, with each tool. Give the file's bytes, or the code of the refusal."""
    file = write("f", data)
    shown = writer("read", paths="f").partition("\n")[0].removeprefix("1\t")
    for tool, arguments in (
        ("apply_patch", {"patch": f"--- f\n+++ f\n@@\n-x\n+{new}\n"}),
        ("edit", {"paths": "f", "old": "\nx", "new": f"\n{new}"}),
        ("write_file", {"path": "f", "content": f"{shown}\n{new}\n", "overwrite": True}),
    ):
        write("f", data)
        try:
            writer(tool, **arguments)
        except BridgeError as error:
            assert file.read_bytes() == data
            yield error.code
        else:
            yield file.read_bytes()


@pytest.mark.parametrize(
    ("first", "codec", "new"),
    [
        ("// 温度", "gbk", "°C"),
        ("// 啊", "gbk", "°C"),
        ("// 表示", "shift_jis", "±"),
        ("// 溫度", "big5", "°C"),
        ("// 온도", "euc_kr", "°C"),
        ("# привет", "cp1251", "я"),
        ("# да", "koi8_r", "°"),
        ("Dvořák", "cp1250", "č"),
        ("Größe", "cp850", "ü"),
    ],
)
def test_new_characters_need_the_encoding_to_be_named(writer, write, project, first, codec, new):
    data = f"{first}\nx\n".encode(codec)
    assert set(each_way(writer, write, data, new)) == {"unencodable"}
    assert set(each_way(writer, write, data, "ascii")) == {f"{first}\nascii\n".encode(codec)}
    write("f", data)
    assert "not UTF-8" in writer("read", paths="f")
    assert writer("read", paths="f", encoding=codec).startswith(f"1\t{first}\n2\tx\n[")
    writer("edit", paths="f", old=f"{first}\nx", new=f"{first}!\n{new}", encoding=codec)
    assert (project / "f").read_bytes() == f"{first}!\n{new}\n".encode(codec)
    assert writer.refusal("edit", paths="f", old="!", new="😀", encoding=codec).code == "unencodable"


def test_a_latin_file_takes_what_the_latin_code_pages_agree_on(writer, write):
    assert set(each_way(writer, write, b"caf\xe9\nx\n", "“5 €” ü")) == {b"caf\xe9\n\x935 \x80\x94 \xfc\n"}
    assert writer("read", paths="f", start_line=2).startswith("2\t“5 €” ü\n[")
    assert set(each_way(writer, write, b"se\xf1or\nx\n", "ñ")) == {b"se\xf1or\n\xf1\n"}
    assert set(each_way(writer, write, "Dvořák\nx\n".encode("cp1250"), "è")) == {"unencodable"}


def test_text_that_is_copied_as_read_showed_it_keeps_its_bytes(writer, write):
    file = write("f", "n = 1  // 温度\n".encode("gbk"))
    writer("apply_patch", patch="--- f\n+++ f\n@@\n-n = 1  // ÎÂ¶È\n+// ÎÂ¶È\n+n = 2\n")
    assert file.read_bytes() == "// 温度\nn = 2\n".encode("gbk")


def test_an_edit_does_not_replace_half_of_a_character(writer, write):
    file = write("f", "a\\b 表\n".encode("shift_jis"))
    assert writer.refusal("edit", paths="f", old="\\", new="/", all=True).code == "unencodable"
    assert writer.refusal("edit", paths="f", old="a", new="b", encoding="ascii").code == "unencodable"
    writer("edit", paths="f", old="\\", new="/", all=True, encoding="shift_jis")
    assert file.read_bytes() == "a/b 表\n".encode("shift_jis")


def test_a_git_diff_that_converts_a_line_to_utf8_does(writer, write):
    old, new = b"x = '\xe9'\ny\n", "x = 'é'\nz\n".encode()
    file = write("f", old)
    index = "..".join(hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()[:7] for data in (old, new))
    head = f"diff --git a/f b/f\nindex {index} 100644\n--- a/f\n+++ b/f\n"
    writer("apply_patch", patch=head + "@@ -1,2 +1,2 @@\n-x = 'é'\n-y\n+x = 'é'\n+z\n")
    assert file.read_bytes() == new


@pytest.mark.parametrize(
    ("first", "codec", "new"),
    [
        ("Die Größe der Datei überschreitet das zulässige Maß, bitte wählen Sie eine kürzere.", "cp850", "é"),
        ("Le fichier a été modifié après sa création, et sera déplacé dès que possible.", "mac_roman", "ü"),
        ("Zażółć gęślą jaźń. Wprowadź prawidłową wartość, która będzie większa niż dziś.", "iso8859_2", "©"),
    ],
)
def test_other_encodings_of_latin_letters_are_not_taken_for_windows_1252(writer, write, first, codec, new):
    assert set(each_way(writer, write, f"{first}\nx\n".encode(codec), new)) == {"unencodable"}


def test_a_file_that_is_half_utf8_takes_no_new_accents(writer, write):
    assert set(each_way(writer, write, b"caf\xe9\nx\ncaf\xc3\xa9\n", "ü")) == {"unencodable"}


def test_a_named_encoding_that_the_file_contradicts_is_refused(writer, write):
    for actual, named in (("gbk", "utf-8"), ("utf-8", "latin-1"), ("utf-8", "gbk")):
        file = write("f", data := "// 温度\nx\n".encode(actual))
        assert writer.refusal("edit", paths="f", old="x", new="°", encoding=named).code == "unencodable"
        assert file.read_bytes() == data
