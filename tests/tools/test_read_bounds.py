"""No file makes a read or a search run on without end. Work that had no bound would take hours here, or say so."""

import difflib
import io
import sys
from functools import partial

import pytest
from PIL import Image

from hermesbridge import config
from hermesbridge.lib import bounded, similarity
from tools.documents import conversion, converter
from tools.search import query


@pytest.fixture(params=[pytest.param("rg", marks=pytest.mark.needs("rg")), "no rg"])
def find(request, reader, write, monkeypatch):
    write(".git/HEAD")
    if request.param == "no rg":
        monkeypatch.setenv("PATH", "")
    return partial(reader, "find")


def test_a_gitignore_line_of_many_stars_is_matched_at_once(find, write):
    write(".gitignore", "*a" * 24 + "*b\n"), write(f"{'a' * 60}/x.py")
    assert find(pattern="*.py", path="a" * 60).endswith("/x.py")
    assert find(pattern="*.py").endswith("/x.py")


@pytest.mark.parametrize("line", ["{}*[ab]?", "x/*/{}", "[" * 990 + "{}"], ids=["names", "paths", "brackets"])
def test_huge_gitignores_take_no_more_than_the_searchs_time(find, write, monkeypatch, line):
    rules = "".join(f"{line.format(number)}\n" for number in range(1_000_000 // len(line) // 2))
    for depth in range(6):
        write(f"{'a/' * depth}.gitignore", rules)
    monkeypatch.setattr(query, "MAX_SECONDS", 0.1), monkeypatch.setattr("tools.search.find.MAX_SECONDS", 0.1)
    assert "Stopped after" in find(pattern="*.py", path="a/" * 5)


def test_a_text_with_many_near_misses_is_found(reader, write):
    write("f", ("A" * 60_000 + "B\n") * 20)
    assert reader("find", text="a" * 999 + "b", path="f").count("start_byte") == 20


def test_letters_with_odd_cases_match_and_keep_their_places(reader, write):
    write("f", "İß" * 200 + " ΟΔΟΣ İSTANBUL\n")
    assert " ΟΔΟΣ İSTANBUL [start_byte=" in reader("find", text="οδος istanbul", path="f")


@pytest.mark.needs("rg")
def test_ripgrep_is_stopped_when_one_line_fills_its_memory(reader, project, monkeypatch):
    with open(project / "disk.img", "wb") as file:
        file.truncate(2**31)
    monkeypatch.setattr(bounded, "MAX_MEMORY_BYTES", 2**25)
    assert "Stopped at 1 GiB of memory" in reader("find", text="needle")


def test_a_pass_over_a_huge_file_ends_in_time(reader, project, monkeypatch):
    with open(project / "log", "wb") as file:
        file.write(b"line\n" * 2000), file.truncate(2**36)
    monkeypatch.setattr(conversion, "MAX_SECONDS", 0), monkeypatch.setattr("tools.search.find.MAX_SECONDS", 0)
    monkeypatch.setattr(query, "MAX_SECONDS", 0.3)
    assert reader("read", paths="log", end_line=1) == "1\tline"
    assert reader.refusal("read", paths="log", start_line=-1).code == "too_large"
    with open(project / "log", "r+b") as file:
        file.write(b"line\r" * 2000)  # It takes a whole pass to learn that no line feed follows.
    assert "Stopped after" in reader("find", text="x", path="log")


def test_an_exception_for_a_folders_files_opens_none_deeper_down(reader, write):
    config.change({"protected_patterns": "*.pem\n!**/certs/*"})
    write("certs/a.pem"), write("certs/private/a.pem")
    assert reader("read", paths="certs/a.pem") == "1\tsecret"
    assert reader.refusal("read", paths="certs/private/a.pem").code == "protected_path"


def test_a_protected_pattern_of_many_stars_is_matched_at_once(reader, write):
    config.change({"protected_patterns": "*a" * 24 + "*b"})
    write("a" * 60), write("a" * 60 + "b")
    assert reader("read", paths="a" * 60) == "1\tsecret"
    assert reader.refusal("read", paths="a" * 60 + "b").code == "protected_path"


def test_a_missing_name_is_compared_with_its_neighbours_only_until_the_time_is_up(reader, write, monkeypatch):
    for number in range(200):
        write(f"{'ab' * 90}{number}")
    compared = []
    monkeypatch.setattr(similarity, "GUESS_SECONDS", -1)
    monkeypatch.setattr(difflib.SequenceMatcher, "ratio", lambda matcher: compared.append(matcher.a) or 0)
    assert reader.refusal("read", paths="aabb" * 45).code == "not_found"
    assert len(compared) == 1


def test_the_server_decodes_no_picture_itself(reader, write, monkeypatch):
    Image.new("RGBA", (2000, 2000)).save(picture := io.BytesIO(), "WEBP", lossless=True, method=0)
    write("a.webp", picture.getvalue())
    monkeypatch.setitem(sys.modules, "PIL", None)
    assert reader("view_image", path="a.webp").data == picture.getvalue()
    monkeypatch.setattr(bounded, "MAX_MEMORY_BYTES", 2**20)
    assert reader.refusal("view_image", path="a.webp").code == "too_large"


def test_a_picture_of_too_many_pixels_is_refused(reader, project):
    Image.new("1", (converter.MAX_PIXELS // 5000 + 1, 5000)).save(project / "a.png")
    assert reader.refusal("view_image", path="a.png").code == "too_large"


def test_only_three_pictures_are_decoded_at_once(reader, project, monkeypatch):
    Image.new("L", (1, 1)).save(project / "a.png")
    monkeypatch.setattr(conversion, "MAX_SECONDS", 0)
    with conversion.turn(0), conversion.turn(0), conversion.turn(0):
        assert reader.refusal("view_image", path="a.png").code == "busy"
