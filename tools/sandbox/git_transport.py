"""Fetching and pushing from a sandbox with the owner's credentials, which never enter it.

Git itself and its hooks stay inside. Only the connection is made outside, once the owner has allowed that remote: by
their ssh, by git's own service for a folder, or as a request to which their credential helper's answer is added.
`git_shim` is the end that runs inside, and `git_remotes` tells git to use it.
"""

import asyncio
import base64
import os
import re
import shlex
import signal
import ssl
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

from tools.access import added_remotes
from tools.access.paths import PathAccess
from tools.git import repository
from tools.sandbox import git_shim, home, hosts, outbound, policy, streams
from tools.sandbox.git_shim import ERRORS, EXIT, OUTPUT
from tools.sandbox.hosts import Guest, Host, Refused, Remote
from tools.sandbox.streams import RequestHead, Stream
from tools.shell import environment

MAX_ADDRESS_CHARACTERS = 500
CREDENTIAL_SECONDS = 120
"""A helper may have the owner unlock a keyring."""

_PATH = re.compile(r"/((?:[0-9a-f]{2})+)/(info/refs\?service=)?git-(upload|receive)-pack")
_LOGIN = r"(?P<login>(?:\w[\w.+-]*@)?\w[\w.-]*)"
_SSH = (
    re.compile(rf"ssh://{_LOGIN}(?::(?P<port>\d{{1,5}}))?(?:/(?=~))?(?P<path>[/~][\w.+@~/ -]*)", re.ASCII),
    re.compile(rf"{_LOGIN}(?P<port>):(?!//)(?P<path>[\w.~/][\w.+@~/ -]*)", re.ASCII),
)
_WEB = re.compile(r"https?://(?:[\w.+%-]+@)?[\w.:\[\]-]+(?:/[\w.+@~%/-]*)?", re.ASCII)
_OF_GIT = (
    *(b"accept", b"accept-encoding", b"content-encoding", b"content-length", b"content-type", b"git-protocol"),
    *(b"transfer-encoding", b"user-agent"),
)


class Transport:
    """One connection of one command's git."""

    def __init__(self, near: Stream, guest: Guest, hold: Callable[[Host | Remote], Awaitable[None]]) -> None:
        self._near, self._guest, self._hold = near, guest, hold

    async def serve(self, method: str, path: str, head: RequestHead) -> None:
        wanted = _PATH.fullmatch(path)
        if not wanted or method != ("GET" if wanted[2] else "POST"):
            raise Refused("The sandbox passes on only git's own requests to a remote.")
        address, pushes = bytes.fromhex(wanted[1]).decode(), wanted[3] == "receive"
        if len(address) > MAX_ADDRESS_CHARACTERS or not address.isprintable():
            raise Refused("That is no address of a remote.")
        if _WEB.fullmatch(address):
            await self._over_http(Remote(address, pushes), f"{method} {{}}{path[wanted.end(1) :]} HTTP/1.1", head)
            return
        variables, settings = await asyncio.to_thread(_owners_git, self._guest.workdir)
        if head.values_of(b"git-protocol") == [b"version=2"]:
            variables["GIT_PROTOCOL"] = "version=2"
        service = f"git-{wanted[3]}-pack"
        if address.startswith(("/", "~")):
            address = await asyncio.to_thread(_repository_at, address)
            words = ["git", service.removeprefix("git-"), address]
        else:
            words = _ssh(address, service, os.environ.get("GIT_SSH_COMMAND") or settings.get("core.sshcommand"))
        await self._hold(Remote(address, pushes))
        added_remotes.note_allowed(address)
        await self._run(words, variables)

    async def _run(self, words: list[str], variables: dict[str, str]) -> None:
        reader, writer = self._near
        process = await _start(words, variables)
        assert process.stdin and process.stdout and process.stderr
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        sending = asyncio.create_task(streams.pour(reader, process.stdin))
        receiving = asyncio.gather(self._frame(OUTPUT, process.stdout), self._frame(ERRORS, process.stderr))
        both: list[asyncio.Future[Any]] = [sending, receiving]
        try:
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            while not (receiving.done() or self._guest.is_over):
                await asyncio.wait([receiving], timeout=1)
            if receiving.done():
                writer.write(bytes([EXIT, 0, 0, 0, 1, await process.wait() % 256]))
        finally:
            sending.cancel()
            receiving.cancel()
            await asyncio.wait(both)
            await _end(process)

    async def _frame(self, kind: int, source: asyncio.StreamReader) -> None:
        writer = self._near[1]
        with suppress(OSError):
            while data := await source.read(streams.CHUNK_BYTES):
                writer.write(bytes([kind]) + len(data).to_bytes(4) + data)
                await writer.drain()

    async def _over_http(self, remote: Remote, line: str, head: RequestHead) -> None:
        """A fetch from a listed host needs no yes, until that host asks who it is."""
        parts = urlsplit(remote.address)
        site = parts.netloc.rpartition("@")[2]
        host = Host(parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80))
        if hosts.is_this_machine(host.name):
            await asyncio.to_thread(hosts.on_this_machine, host.name, host.port)
        headers = [header for header in head.headers if streams.name_of(header) in _OF_GIT and _is_one_line(header)]
        headers += [f"Host: {site}".encode(), b"Connection: close"]
        variables, _ = await asyncio.to_thread(_owners_git, self._guest.workdir)
        settings = await _ask_git(["config", "--get-urlmatch", "http", remote.address], b"", variables, b" ")
        signs_in = remote.pushes or bool(head.values_of(b"authorization")) or not host.is_listed()
        if signs_in:
            await self._hold(remote)
            headers += filter(None, [settings.get(b"http.extraheader")])
            headers += await _authorization(remote.address, variables)
            far = await outbound.connect(host, parts.scheme, _as_part_of_the_remote)
        else:
            far = await outbound.connect(host, parts.scheme, self._hold)
        added_remotes.note_allowed(remote.address)
        try:
            if parts.scheme == "https":
                authorities = variables.get("GIT_SSL_CAINFO") or settings.get(b"http.sslcainfo")
                context = await asyncio.to_thread(ssl.create_default_context, cafile=authorities)
                await far[1].start_tls(context, server_hostname=host.name)
            far[1].write(RequestHead(line.format(parts.path.rstrip("/")).encode(), headers).as_bytes())
            if await self._pass_on(far, remote) == b"401" and signs_in:
                self._guest.note(f"The owner's git has no password that works for {remote.address}. Ask the user.")
        finally:
            far[1].close()

    async def _pass_on(self, far: Stream, remote: Remote) -> bytes:
        """Give git the host's answer, and return its status. A cookie could be as good as the owner's password."""
        sending = asyncio.create_task(streams.pour(self._near[0], far[1]))
        try:
            answer = (await far[0].readuntil(b"\r\n\r\n")).split(b"\r\n")
            kept = [_led_back(line, remote) for line in answer if streams.name_of(line) != b"set-cookie"]
            self._near[1].write(b"\r\n".join(kept))
            await streams.pour(far[0], self._near[1])
        finally:
            sending.cancel()
        return answer[0][9:12]


def _led_back(header: bytes, remote: Remote) -> bytes:
    """Have git follow a redirect through the bridge too, which asks about the new address."""
    if streams.name_of(header) != b"location":
        return header
    target = urljoin(remote.address, header.partition(b":")[2].strip().decode())
    address, is_of_git, query = target.partition("/info/refs")
    return f"Location: {git_shim.url_for(address)}{is_of_git}{query}".encode()


async def _as_part_of_the_remote(_host: Host) -> None:
    """The yes to a remote covers its host, be it in the owner's own network."""


def _is_one_line(header: bytes) -> bool:
    return b"\n" not in header and b"\r" not in header


def _owners_git(workdir: str) -> tuple[dict[str, str], dict[str, str]]:
    """Give the variables under which git has the owner's global settings for a folder, and those settings.

    Nothing is taken from the repository or from a root, where a client may have written it.
    """
    roots = [root.real for root in PathAccess(None).every_root]
    settings = home.git_settings(workdir, roots, with_secrets=True)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(("GIT_CONFIG", "GIT_DIR"))}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_COUNT": str(len(settings)), "GIT_TERMINAL_PROMPT": "0"}
    for number, (key, value) in enumerate(settings):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    variables["PATH"] = os.pathsep.join(policy.outside_projects(environment.owners_path()))
    return variables, dict(settings)


def _repository_at(address: str) -> str:
    """Give the real path of a repository on this machine. Its hooks will run as the owner."""
    path, path_access = os.path.expanduser(address), PathAccess(None)
    for real in map(os.path.realpath, (f"{path}/.git", path, f"{path}.git")):
        if not repository.is_git_folder(real) or path_access.hides(real, is_folder=True):
            continue
        if policy.inside_any(real, [root.real for root in path_access.every_root]):
            raise Refused(f"{address} lies in a root that this command cannot use.")
        return real
    raise Refused(f"'{address}' does not appear to be a git repository")


def _ssh(address: str, service: str, owners_command: str | None) -> list[str]:
    found = next(filter(None, (pattern.fullmatch(address) for pattern in _SSH)), None)
    if not found:
        raise Refused("The sandbox cannot reach that kind of remote. Repeat the call with no_sandbox.")
    words = ["-o", "SendEnv=GIT_PROTOCOL", *(["-p", found["port"]] if found["port"] else [])]
    words += [found["login"], f"{service} '{found['path']}'"]
    command = owners_command or shlex.quote(os.environ.get("GIT_SSH") or "ssh")
    return ["/bin/sh", "-c", f'{command} "$@"', "ssh", *words]


async def _authorization(address: str, variables: dict[str, str]) -> list[bytes]:
    """Give the header that signs the owner in, if git has their password."""
    found = await _ask_git(["credential", "fill"], f"url={address}\n\n".encode(), variables, b"=")
    if b"password" not in found:
        return []
    return [b"Authorization: Basic " + base64.b64encode(found.get(b"username", b"") + b":" + found[b"password"])]


async def _start(words: list[str], variables: dict[str, str]) -> asyncio.subprocess.Process:
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(
        *words, stdin=pipe, stdout=pipe, stderr=pipe, cwd="/", env=variables, start_new_session=True
    )


async def _ask_git(words: list[str], given: bytes, variables: dict[str, str], between: bytes) -> dict[bytes, bytes]:
    """Run git, and read each line that it prints as a name and a value."""
    process = await _start(["git", *words], variables)
    try:
        async with asyncio.timeout(CREDENTIAL_SECONDS):
            said = (await process.communicate(given))[0]
    finally:
        await _end(process)
    return dict(line.partition(between)[::2] for line in said.splitlines())


async def _end(process: asyncio.subprocess.Process) -> None:
    """Its pipes are closed only once they have been read to their ends."""
    if process.returncode is None:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGTERM)
    with suppress(TimeoutError):
        await asyncio.wait_for(process.communicate(), streams.CONNECT_SECONDS)
