"""What clients send and name, in this process: OAuth requests, A2A file parts, edits, documents and pictures."""

import asyncio
import base64
import io
import json
import re
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
from hypothesis import strategies as st
from PIL import Image

from a2a.protocol import wire
from a2a.protocol.server import parts
from hermesbridge.errors import BridgeError
from hermesbridge.models import Group
from tests.hermesbridge.auth.oauth.conftest import app, cloud, documents  # noqa: F401
from tests.support import documents as samples
from tests.support.fuzzing import AWKWARD, damaged, flood, fuzz, joined, mutated, quickly
from tests.support.oauth import CALLBACK
from tools.access import roots
from tools.patches import content
from tools.patches.edits import Edit, FileAction, Replacement

URLS = mutated(
    [CALLBACK, "http://127.0.0.1:1/a"], ["[", "]", "@", ":", ":99999", "#", "?", "//", "%zz", "℀", "a" * 3000]
)
METADATA = {"client_name": "a", "redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none", "scope": "a"}
METADATA |= {"grant_types": ["authorization_code"], "response_types": ["code"], "application_type": "web"}
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def encoded(form):
    return "&".join(f"{name}={quote(value, errors='surrogatepass')}" for name, value in form.items())


def changes(*names):
    return st.dictionaries(st.sampled_from(names), joined(["a", *AWKWARD], 3) | URLS, min_size=1, max_size=2)


@fuzz(40, metadata=damaged([METADATA]) | URLS.map(lambda url: METADATA | {"redirect_uris": [url]}))
def test_any_registration_is_taken_or_refused(app, metadata):  # noqa: F811
    answer = app.request("POST", "/oauth/register", {"Content-Type": "application/json"}, content=json.dumps(metadata))
    assert answer.status_code < 500 and ("client_id" if answer.status_code == 201 else "error") in answer.json()


@fuzz(
    40, changed=changes("client_id", "redirect_uri", "code_challenge", "resource", "state", "scope", "prompt", "claims")
)
def test_no_sign_in_request_gets_a_code_unapproved(app, changed):  # noqa: F811
    query = dict(parse_qsl(urlsplit(app.address()).query)) | changed
    answer = app.request("GET", f"/oauth/authorize?{encoded(query)}")
    assert answer.status_code < 500
    assert "code" not in dict(parse_qsl(urlsplit(answer.headers.get("Location", "")).query))


@fuzz(
    40,
    path=st.sampled_from(["token", "revoke"]),
    kind=st.sampled_from(["authorization_code", "refresh_token"]),
    changed=changes("grant_type", "client_id", "code", "redirect_uri", "resource", "refresh_token", "token", "scope"),
    header=st.sampled_from(["", "Basic", "Basic !", "Basic /w==", "Basic YTpi", "Basic ADoA", "Bearer a"]),
)
def test_no_made_up_request_gets_a_token(app, path, kind, changed, header):  # noqa: F811
    form = dict.fromkeys(["code", "code_verifier", "refresh_token", "token"], "a" * 43)
    form |= {"grant_type": kind, "client_id": app.client_id, "redirect_uri": CALLBACK} | changed
    answer = app.request("POST", f"/oauth/{path}", FORM | {"Authorization": header}, content=encoded(form))
    assert answer.status_code < 500 and '"access_token"' not in answer.text


def files_of(**fields):
    return asyncio.run(parts.files_of([wire.Part.model_construct(**fields)], lambda: None))


LABELS = joined(["a", ".", "..", "/", ".png", "image/png", ";", *AWKWARD])


@fuzz(80, data=st.binary(max_size=80), filename=LABELS, media_type=LABELS, safe=st.booleans(), bare=st.booleans())
def test_a_file_part_keeps_its_bytes_and_gets_a_plain_name(data, filename, media_type, safe, bare):
    raw = (base64.urlsafe_b64encode if safe else base64.encodebytes)(data).decode()
    [file] = files_of(raw=raw.rstrip("=\n") if bare else raw, filename=filename, media_type=media_type)
    assert file.data == data and re.fullmatch(r"attachment-1(\.[A-Za-z0-9]+)?", file.name)


@fuzz(60, raw=mutated(["YWJjZGU="], ["=", "-", "+"]) | st.sampled_from(["=", " ", "A"]).map(flood))
def test_damaged_base64_is_decoded_or_refused(raw):
    try:
        with quickly():
            assert len(files_of(raw=raw)[0].data) <= len(raw)
    except BridgeError as error:
        assert error.code == "invalid_params"


TEXTS = joined(["a", "b", "ab", "\n", "\n", " ", "é", "😀", "\x85", "\u2028"], 12)


@fuzz(
    200,
    text=TEXTS,
    span=st.tuples(st.integers(0, 12), st.integers(1, 4)),
    new=TEXTS,
    every=st.booleans(),
    codec=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_an_edit_is_a_plain_replacement_however_the_file_is_saved(text, span, new, every, codec, ending):
    text, old = f"top\n{text}", text[span[0] : sum(span)] or "a"
    before, after = (each.replace("\n", ending).encode(codec) for each in (text, text.replace(old, new)))
    try:
        assert (
            content.rewrite(Edit(FileAction.UPDATE, "f", replacement=Replacement(old, new, every)), before).data
            == after
        )
    except BridgeError as error:
        is_repeated = text.find(old) != text.rfind(old) and not every
        assert (error.code, True) in (("ambiguous_hunk", is_repeated), ("patch_mismatch", old not in text))


def test_any_bytes_are_edited_or_refused():
    kept = []

    @fuzz(200, data=st.binary(max_size=30), new=TEXTS, codec=st.sampled_from(["", "", "latin-1", "gbk", "utf-16-le"]))
    def attempt(data, new, codec):
        edit = Edit(FileAction.UPDATE, "f", replacement=Replacement("the old", f"<{new}>", False), encoding=codec)
        first_line = data + "\n".encode(codec or "ascii")
        try:
            result = content.rewrite(edit, first_line + "the old".encode(codec or "ascii")).data
        except BridgeError as error:
            assert error.code in ("binary_file", "patch_mismatch", "unencodable")
            kept.append(None)
        else:
            assert result.startswith(first_line) and result[len(first_line) :].startswith(b"<")
            kept.append(first_line)

    attempt()
    assert len([line for line in kept if line and not line.isascii()]) > len(kept) / 20


def picture(kind):
    Image.new("RGB", (20, 20)).save(data := io.BytesIO(), kind)
    return data.getvalue()


NOTEBOOK = {"cells": [{"cell_type": "code", "source": ["a"], "outputs": [{"data": {"text/plain": ["b"]}}]}]}
FILES = {
    "a.pdf": samples.pdf("one", "two", typed="three"),
    "a.docx": samples.with_part(samples.docx("one"), "word/header1.xml", "<hdr><p><t>two</t></p></hdr>"),
    "a.xlsx": samples.xlsx(one=[["a", "=1"]]),
    "a.pptx": samples.pptx("one"),
    "a.ipynb": json.dumps(NOTEBOOK).encode(),
} | {f"a.{kind}": picture(kind) for kind in ("gif", "jpeg", "png", "webp")}


@pytest.fixture
def reader(tool_caller, tmp_path):
    (folder := tmp_path / "project").mkdir()
    roots.approve(str(folder), read_only=True)
    return folder, tool_caller(Group.WORKBENCH)


@pytest.mark.parametrize("name", FILES)
@fuzz(3, splices=st.lists(st.tuples(st.integers(4, 3000), st.binary(min_size=1, max_size=4)), min_size=1, max_size=3))
def test_a_damaged_document_or_picture_is_shown_or_refused(reader, name, splices):
    (folder, call), data = reader, bytearray(FILES[name])
    for at, piece in splices:
        data[(at := at % len(data)) : at + len(piece)] = piece
    (folder / name).write_bytes(data)
    is_picture = name.endswith(("gif", "jpeg", "png", "webp"))
    try:
        assert call("view_image", path=name).data if is_picture else call("read", paths=[name])
    except BridgeError as error:
        assert error.code in ("unreadable_document", "not_an_image", "too_large")
