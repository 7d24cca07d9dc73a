import io
import os
import re
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from tools.fs.text import TextFile


def test_files_as_people_have_them(reader, write):
    text = "café\nnaïve"
    for data, decoded_as in (
        (text.encode(), ""),
        ((text + "\n").replace("\n", "\r\n").encode(), ""),
        ((text + "\n").replace("\n", "\r").encode(), ""),
        (text.encode("utf-8-sig"), ""),
        (text.encode("utf-16"), "UTF-16-LE"),
        (b"\xfe\xff" + text.encode("utf-16-be"), "UTF-16-BE"),
        (text.encode("utf-16-le"), "UTF-16-LE"),
        (text.encode("utf-32"), "UTF-32-LE"),
    ):
        write("file", data)
        lines, _, note = reader("read", paths=["file"]).partition("\n[")
        assert lines == "1\tcafé\n2\tnaïve"
        assert "not UTF-8" in note and f"decoded as {decoded_as}." in note if decoded_as else not note
        assert reader("read", paths=["file"], start_line=-1).partition("\n[")[0] == "2\tnaïve"


def test_blanks_and_what_a_client_adds_count_as_left_out(reader, write):
    write("a", "one\ntwo\n")
    for more in (
        {"end_line": "", "start_line": "", "max_bytes": "", "encoding": ""},
        {"start_line": 0, "end_line": 0, "max_bytes": 0},
        {"wait_for_previous": True},
    ):
        assert reader("read", paths=["a"], **more) == "1\tone\n2\ttwo"
    assert reader("find", text="two", path="", regex="", max_results=0).endswith(":2: two")


def test_names_as_people_type_them(reader, project, write, monkeypatch):
    write(unicodedata.normalize("NFD", "mes données/résumé.txt"), "a"), write("über.txt", "b")
    assert reader("read", paths="mes données/résumé.txt") == "1\ta"
    assert reader("read", paths=unicodedata.normalize("NFD", "über.txt")) == "1\tb"
    monkeypatch.setenv("HOME", str(project))
    assert reader("read", paths="~/über.txt") == "1\tb"


def test_a_wrong_name_suggests_the_nearest(reader, project, write):
    write("source/models.py")
    assert "Did you mean source/models.py?" in reader.refusal("read", paths="source/modles.py").message
    assert "Did you mean source/models.py?" in reader.refusal("read", paths="Sorce/models.py").message


def test_one_bad_path_does_not_spoil_the_rest(reader, project, write):
    write("good", "fine"), write("program", b"\x7fELF\0\0\1\2"), write("empty", "")
    os.mkfifo(project / "pipe")
    reply = reader("read", paths='["pipe", "missing", "program", "empty", "a\\u0000", "good"]')
    for expected in ("not a regular file", "not_found", "binary file of 8 bytes", "is empty", "invalid_path"):
        assert expected in reply
    assert reply.endswith("==> good <==\n1\tfine")


def test_a_folder_gives_its_entries_a_page_at_a_time(reader, write):
    write("b/inner"), write("a"), write("c")
    assert reader("read", paths=".") == "a\nb/\nc"
    assert reader("read", paths=".", max_bytes=3) == "a\n[Cut at max_bytes. Go on with start_line=2.]"
    assert reader("read", paths=".", start_line=2) == "b/\nc"
    assert reader("read", paths=".", end_line=-5).startswith("[No entries")


@pytest.mark.parametrize("codec", ["utf-8", "latin-1", "utf-16"])
def test_following_the_cuts_gives_the_whole_file(reader, write, codec):
    lines = ["# coding: latin-1", "é" * 700, "", *(f"line {n}" for n in range(60)), "xé" * 300]
    write("file", "\n".join(lines).encode(codec))
    seen, position = {}, {"start_line": 1}
    while position:
        reply = reader("read", paths="file", max_bytes=200, **position)
        body, _, note = reply.partition("\n[")
        assert len(body.encode()) <= 200
        for number, text in re.findall(r"^(\d+)\t(.*)$", body, re.MULTILINE):
            seen[number] = seen.get(number, "") + text
        position = dict(re.findall(r"(start_\w+)=(\d+)", note.partition(", or")[0]))
    assert list(seen.values()) == lines


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab\r\n", max_size=30), st.integers(1, 6), st.integers(1, 5), st.integers(1, 7))
def test_lines_do_not_depend_on_where_chunks_end(text, first, keep, chunk):
    *ended, rest = text.encode().split(b"\n" if "\n" in text else b"\r")
    lines = [line.removesuffix(b"\r") for line in ended] + [rest] * bool(rest)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tools.fs.text.CHUNK_BYTES", chunk)
        file = TextFile(io.BytesIO(text.encode()))
        assert list(file.lines(first, keep)) == [(line[:keep], len(line) <= keep) for line in lines[first - 1 :]]
        assert file.count_lines() == len(lines)


def test_bad_arguments_are_named(reader, project):
    for arguments, named in (
        ({"paths": ["a"], "offset": 3}, "offset: no such argument"),
        ({"paths": []}, "paths"),
        ({"paths": ["a"] * 21}, "at most 20"),
        ({"paths": "a", "encoding": "hex"}, "no encoding"),
        ({"paths": "a", "encoding": "punycode"}, "no encoding"),
        ({"paths": "a", "start_line": 5, "end_line": 2}, "before start_line"),
        ({"paths": "\ud800"}, "surrogate"),
    ):
        refusal = reader.refusal("read", **arguments)
        assert refusal.code == "invalid_arguments"
        assert named in refusal.message


def test_pictures(reader, project, write):
    for kind in ("gif", "jpeg", "png", "webp"):
        Image.new("RGB", (4, 4)).save(project / "picture.dat", kind)
        picture = reader("view_image", path="picture.dat")
        assert (picture.mime_type, picture.data) == (f"image/{kind}", (project / "picture.dat").read_bytes())
    Image.new("L", (9000, 90)).save(project / "wide.png")
    assert Image.open(io.BytesIO(reader("view_image", path="wide.png").data)).width == 2048
    write("cut.png", (project / "wide.png").read_bytes()[:60]), write("huge.png", bytes(10 * 1024 * 1024 + 1))
    assert reader.refusal("view_image", path="cut.png").code == "not_an_image"
    assert reader.refusal("view_image", path="huge.png").code == "too_large"
