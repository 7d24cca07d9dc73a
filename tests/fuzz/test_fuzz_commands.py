"""What surrounds a command: its line, its output, the sandbox's proxy, the owner's settings and the scanner."""

import asyncio
import subprocess
from itertools import count
from unittest.mock import Mock

import pytest
from hypothesis import example
from hypothesis import strategies as st

from hermesbridge import config
from hermesbridge.models import Group
from tests.support.fuzzing import AWKWARD, flood, fuzz, joined, mutated, quickly
from tools.access import roots
from tools.changes import checkpoints
from tools.commands import hints, process
from tools.sandbox import home, hosts, outbound, policy, proxy
from tools.scanner import scanner
from tools.scanner.protocol import ScanStatus
from tools.shell import syntax

# None of these can spell a command, so a line that bash reads otherwise does no harm.
WORDS = ["q", "q", " ", " ", "'", '"', "\\", "\\\n", "$", "{", "}", ",", "..", "#", "*", "=", "~", "!", "\t", "\r", "é"]


@pytest.mark.needs("bash")
def test_a_plain_line_has_the_words_that_bash_gives_it(tmp_path):
    accepted, refused = [], []

    @fuzz(300, rest=joined(WORDS, 6))
    @example(rest="\\\n\\\n\\")
    def check(rest):
        line = f"printf '%s\\0' first {rest}"
        if words := syntax.ShellLine.read(line).words:
            said = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True).stdout
            assert said.decode().split("\0")[:-1] == list(words[2:])
            accepted.append(rest)
        else:
            refused.append(rest)

    check()
    assert len(accepted) > 50 and len(refused) > 50


@pytest.mark.parametrize("piece", ["{", "{a", "a[", "a[]", '"\\$"', "\\\n", "~", "a="])
def test_a_flood_in_a_command_line_is_judged_quickly(piece):
    with quickly():
        assert syntax.ShellLine.read(flood(piece)).words[1:] == ()


@pytest.mark.parametrize(
    "piece", ["\x1b[", "\x1b]", "\x1b[1", "\x1b ", "\x1b[9A\n", "a\b", "\r", "-", "'/", "://", "host a"]
)
def test_a_flood_of_output_is_cleaned_and_scanned_quickly(piece):
    kept = process.Output()
    with quickly():
        kept.add(flood(piece).encode())
        assert len(kept.take(1000, final=True)) < 1100
        for pattern in (hints._PATH, hints._NETWORK, hints._ENDS_WITH_CD):
            pattern.findall(flood(piece)[:20_000])


@pytest.fixture
def through_proxy(monkeypatch):
    """Gives the proxy's own answer, where it would have connected, and what it sent there. No socket is opened."""
    monkeypatch.setattr(hosts, "_entries", lambda: [("listed.test", None)])
    monkeypatch.setattr(hosts, "is_this_machine", lambda _: False)

    def stream(data):
        reader, written = asyncio.StreamReader(), bytearray()
        reader.feed_data(data), reader.feed_eof()
        return reader, Mock(write=written.extend, written=written, drain=lambda: asyncio.sleep(0))

    async def ask(request):
        near, far, reached = stream(request), stream(b""), []
        near[1].get_extra_info = lambda _: ("127.0.0.1", 1)

        async def connect(host, _scheme):
            reached.append((host.name, host.port))
            return far

        monkeypatch.setattr(outbound, "_through_owners_proxy", connect)
        await proxy.Proxy(lambda _: None).answer(*near)
        return bytes(near[1].written), reached, bytes(far[1].written)

    return lambda text: asyncio.run(ask(text.encode(errors="surrogatepass")))


REQUESTS = [
    "CONNECT listed.test:443 HTTP/1.1\r\nHost: listed.test\r\n\r\n",
    "GET http://listed.test/a?b HTTP/1.1\r\nHost: other.test\r\nProxy-Authorization: x\r\n\r\n",
]


@fuzz(
    200, text=mutated(REQUESTS, ["@", "other.test", ":", ":22", ":99999", "[", "[::1]", "[:]", "#", "/", ".", "\r\n"])
)
def test_the_proxy_leads_only_to_what_is_listed(through_proxy, text):
    answer, reached, sent = through_proxy(text)
    if reached:
        assert reached in ([("listed.test", 80)], [("listed.test", 443)])
        assert answer.startswith(b"HTTP/1.1 200") or sent.split(b"\r\n")[1].lower().startswith(b"host: listed.test")
    else:
        assert answer.startswith((b"HTTP/1.1 400", b"HTTP/1.1 403")) and len(answer) < 1000


@pytest.mark.parametrize("start", ["", "CONNECT ", "GET http://", "GET http://a/"])
@pytest.mark.parametrize("size", [65_000, 70_000])
def test_the_proxy_refuses_a_long_request_quickly(through_proxy, start, size):
    with quickly():
        assert through_proxy(f"{start}{'A' * size}\r\n\r\n")[0].startswith(b"HTTP/1.1 400")


SECRETS = ["//r.test/:_authToken=HIDDEN", "index-url = https://a:HIDDEN@r.test/", "registry=https://r.test/?k=HIDDEN"]
SETTINGS = joined(["a", "=", "https://", "@", "?", "cafile=", "/", "#", "[global]", *AWKWARD[:-1]])


@fuzz(150, before=SETTINGS, secret=st.sampled_from(SECRETS), after=SETTINGS, end=st.sampled_from(["\n", "\r\n", "\r"]))
def test_no_neighbouring_line_lets_a_secret_into_the_sandbox(before, secret, after, end):
    text = end.join([before, secret, after]).encode(errors="ignore").decode()
    assert "HIDDEN" not in (copy := home.public_settings(text))
    assert home.authorities([copy]) == []


@pytest.mark.parametrize(
    ("start", "piece"), [("", "\n"), ("", "http://"), ("cafile=/", " "), ("path=", " "), ("", " ")]
)
def test_a_flood_in_the_owners_settings_is_read_quickly(start, piece):
    text = f'{start}{flood(piece)}""x'
    with quickly():
        assert home.authorities([text, home.public_settings(text)]) == []
        policy._GIT_PATH.findall(text)


FILE_NAMES = joined(["a", '"', "hidden", "}\n{", *(each for each in AWKWARD[:-1] if each not in ("\0", "\ud800"))], 4)
_numbers = count()


@pytest.fixture
def scanned(owner, tool_caller, tmp_path):
    (folder := tmp_path / "project").mkdir()
    roots.approve(str(folder), read_only=False)
    config.change({"read_only": False, "allow_patch": True})
    return folder, tool_caller(Group.WORKBENCH)


@fuzz(15, names=st.sets(FILE_NAMES.filter(bool), min_size=1, max_size=4), rules=joined(["*", "[", "\udcff", "\n", "a"]))
def test_the_scanner_and_the_server_agree_on_any_name(scanned, names, rules):
    top, client = scanned
    begun = asyncio.run(checkpoints.begin(client.client.pk, client.client.name, "command", "7", "make", None))
    (folder := top / str(next(_numbers))).mkdir()
    (folder / ".gitignore").write_bytes(rules.encode(errors="surrogateescape"))
    for name in names:
        (folder / name).write_bytes(b"new")
        (folder / f"{name}.pem").write_bytes(b"protected")
    paths = [str(path) for path in folder.iterdir()]
    asyncio.run(checkpoints.finish(begun.id))
    answer = scanner.scan(str(top), begins=False, seconds=60, wanted=paths)
    assert answer.status == ScanStatus.READY
    assert {path for path, state in answer.states.items() if state} == {path for path in paths if path[-4:] != ".pem"}
