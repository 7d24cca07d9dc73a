"""Every tool sees the same text in a file, and no write changes what the file's other bytes mean."""

import hashlib

import pytest

from hermesbridge.errors import BridgeError
from hermesbridge.lib.encoding import SAMPLE_BYTES
from tests.support.made_up import github_token


def each_way(writer, write, data, new):
    """Replace the last line, `x`, with each editor. Give the file's bytes, or the code of the refusal."""
    file = write("f", data)
    for tool, arguments in (
        ("apply_patch", {"patch": f"--- f\n+++ f\n@@\n-x\n+{new}\n"}),
        ("edit", {"paths": "f", "old": "\nx", "new": f"\n{new}"}),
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


PROSE = {
    "cp1252": "Le fichier a été modifié après sa création.",
    "cp1251": "Файл был изменён после его создания.",
    "cp932": "ファイルは作成された後に変更されました。",
    "gb18030": "文件在创建之后已经被修改了。",
}


def seen_by_each_tool(writer, write, data):
    """Give the first line as `read`, `find` and the diff of the file's removal show it, and the note of `read`."""
    write("f", data)
    lines, _, note = writer("read", paths="f").partition("\n[")
    read = lines.partition("\n")[0].removeprefix("1\t")
    found = writer("find", text=read[-5:]).partition("\n")[0].removeprefix("f:1: ")
    removal = writer("apply_patch", patch="*** Begin Patch\n*** Delete File: f\n*** End Patch")
    diff = writer("changes", change_id=removal["change_id"]).partition("@@\n")[2].split("\n")[0].removeprefix("-")
    return {read, found, diff}, note


@pytest.mark.parametrize(("codec", "line"), PROSE.items())
def test_a_code_page_is_guessed_alike_by_every_tool_and_the_guess_is_named(writer, write, codec, line):
    seen, note = seen_by_each_tool(writer, write, f"{line}\r\nx\r\n".encode(codec))
    assert seen == {line}
    assert f"decoded as {codec.upper()}, which is a guess" in note


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "line",
    [
        "é",
        "😀",
        "Ã©",
        "\x1b[32mok\x1b[0m",
        "\x1b(B\x1b[m ✓",
        "+AOk- ~{ab~}",
        "# coding: cp1251 é",
        "ID3,name",
        "\x1b[m" + "x" * 150,
        "50%\b\b\b\a",
    ],
)
def test_unicode_is_never_a_guess(writer, write, codec, line):
    seen, note = seen_by_each_tool(writer, write, f"{line}\r\nx\r\n".encode(codec))
    assert (seen, "guess" in note, bool(note)) == ({line}, False, not codec.startswith("utf-8"))
    assert set(each_way(writer, write, f"{line}\nx\n".encode(codec), "ж")) == {f"{line}\nж\n".encode(codec)}


def test_a_large_utf8_file_is_never_a_guess(writer, write):
    write("f", "plain\n" * 100_000 + "café\n")
    assert writer("read", paths="f", start_line=-1) == "100001\tcafé"
    assert writer("find", text="café").endswith(":100001: café")
    for start in ("first\n", "één"):  # The sample ends inside a character.
        write("f", start + "a" * (SAMPLE_BYTES - 1 - len(start.encode())) + "😀\nlast")
        assert writer("read", paths="f", start_line=-1).endswith("\tlast")
    writer("write_file", path="new", content="é\n")
    assert writer("read", paths="new") == "1\té"


def test_a_log_in_a_code_page_with_colours_is_text(writer, write):
    write("f", f"\x1b[31m{PROSE['cp1252']}\x1b[0m\n".encode("cp1252") * 5)
    assert PROSE["cp1252"] in writer("read", paths="f")


def test_a_stray_byte_far_down_is_pointed_out_and_kept(writer, write):
    file = write("f", data := b"plain\n" * 20_000 + b"caf\xe9 one\nlast\n")
    assert writer("read", paths="f", start_line=-2).startswith("20001\tcaf\ufffd one\n20002\tlast\n[Some bytes")
    assert writer.refusal("edit", paths="f", old="one", new="two").code == "unencodable"
    assert writer.refusal("edit", paths="f", old="last", new="é").code == "unencodable"
    writer("edit", paths="f", old="last", new="end")
    writer("edit", paths="f", old="one", new="à", encoding="latin-1")
    assert file.read_bytes() == data.replace(b"last", b"end").replace(b"one", b"\xe0")


@pytest.mark.parametrize(
    ("first", "codec", "new"),
    [
        ("# -*- coding: latin-1 -*-", "latin-1", "café"),
        ('<?xml version="1.0" encoding="ISO-8859-15"?>', "iso8859-15", "5 €"),
        ('<html><meta charset="windows-1251">', "cp1251", "да"),
        ('@charset "koi8-r";', "koi8-r", "да"),
        ("# coding: shift_jis", "shift_jis", "表\\n"),
    ],
)
def test_a_declared_encoding_is_obeyed(writer, write, project, first, codec, new):
    wanted = f"{first}\n{new}\n".encode(codec)
    assert set(each_way(writer, write, f"{first}\nx\n".encode(), new)) == {wanted}
    shown = writer("read", paths="f")
    assert f"2\t{new}\n" in shown and "guess" not in shown
    writer("write_file", path="f", content=f"{first}\n{new}\nmore\n", overwrite=True)
    assert (project / "f").read_bytes() == wanted + b"more\n"
    write("f", wanted)
    writer("edit", paths="f", old=first, new=f"{first}\n{new}")
    assert (project / "f").read_bytes() == f"{first}\n{new}\n{new}\n".encode(codec)
    assert "as it declares" in writer("write_file", path="new", content=f"{first}\n{new}\n")["note"]
    assert (project / "new").read_bytes() == wanted
    assert set(each_way(writer, write, f"{first}\nx\n".encode(), "😀")) == {"unencodable"}


def test_even_a_code_page_that_is_never_guessed_is_written_as_declared(writer, write):
    assert set(each_way(writer, write, b"# coding: cp850\nx\n", "ü")) == {b"# coding: cp850\n\x81\n"}


def test_a_declaration_that_is_only_quoted_or_is_being_replaced_is_not_obeyed(writer, write):
    quoting = "PAGE = '<meta charset=\"iso-8859-1\">'"
    assert set(each_way(writer, write, f"{quoting}\nx\n".encode(), "é")) == {f"{quoting}\né\n".encode()}
    file = write("f", "# coding: latin-1\nx\n")
    writer("edit", paths="f", old="latin-1\nx", new="utf-8\né")
    assert file.read_bytes() == "# coding: utf-8\né\n".encode()


def test_a_guessed_code_page_takes_only_what_the_file_already_holds(writer, write):
    data = f"{PROSE['cp1252']}\nx\n".encode("cp1252")
    assert set(each_way(writer, write, data, "ü")) == {"unencodable"}
    assert set(each_way(writer, write, data, "café")) == {"unencodable"}  # Its é may be some other letter.
    assert set(each_way(writer, write, data, "modifié")) == {data.replace(b"x", b"modifi\xe9")}


def test_text_that_is_copied_from_a_wrong_guess_keeps_its_bytes(writer, write):
    file = write("f", "n = 1  // 温\n".encode("gbk"))
    shown = writer("read", paths="f").partition("\n")[0].rpartition(" ")[2]
    assert shown != "温"
    writer("apply_patch", patch=f"--- f\n+++ f\n@@\n-n = 1  // {shown}\n+// {shown}\n+n = 2\n")
    assert file.read_bytes() == "// 温\nn = 2\n".encode("gbk")


@pytest.mark.parametrize(
    ("text", "codec"),
    [
        ("\x1b[32m{}\x1b[0m\n", "utf-8"),
        ("\x1b[32m{}\x1b[0m é\x08\x08\n", "cp1252"),
        ("“{}”x\n", "cp1252"),
        ("{}\r\n", "utf-8-sig"),
        ("{}\r\n", "utf-16"),
        ("token: {}\r\n", "utf-16-le"),
        ("温" * 5000 + " {}", "utf-16"),
        ("{}\0", "utf-8"),
        ("\x0c {} \0", "utf-8"),
        ("é {} \x0c\0\0", "cp1252"),
        ("{}\n" + "line\n" * 2000 + "\0" * 4096, "utf-8"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_a_secret_is_hidden_however_its_file_is_encoded(writer, write, text, codec):
    token = github_token("encodings")
    write("f", text.format(token).encode(codec))
    assert writer.refusal("read", paths="f").code == "protected_path"
    assert token not in writer("find", text=token[:4])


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
def test_no_guess_at_latin_letters_is_written_in(writer, write, first, codec, new):
    assert set(each_way(writer, write, f"{first}\nx\n".encode(codec), new)) == {"unencodable"}


def test_a_file_that_is_half_utf8_takes_no_new_accents(writer, write):
    assert set(each_way(writer, write, b"caf\xe9\nx\ncaf\xc3\xa9\n", "ü")) == {"unencodable"}


def test_a_named_encoding_that_the_file_contradicts_is_refused(writer, write):
    for actual, named in (("gbk", "utf-8"), ("utf-8", "latin-1"), ("utf-8", "gbk")):
        file = write("f", data := "// 温度\nx\n".encode(actual))
        assert writer.refusal("edit", paths="f", old="x", new="°", encoding=named).code == "unencodable"
        assert file.read_bytes() == data
