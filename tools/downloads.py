"""`download_artifact`: fetching a file from an approved host into a root.

A URL's query is often its password, so nothing here quotes a URL or the HTTP library's own messages.
"""

import asyncio
import os
import ssl
import zlib
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import httpx

from hermesbridge.auth.clients import Caller
from hermesbridge.background import pools, shares
from hermesbridge.errors import BridgeError
from hermesbridge.fields import lines
from hermesbridge.lib import network, program
from hermesbridge.lib.text import clip
from tools.access import paths, switches, writing
from tools.access.paths import PathAccess
from tools.changes import approval, journal
from tools.changes.approval import ChangeAttempt
from tools.fs import disk
from tools.fs.disk import FileContent
from tools.models import workbench_settings

MAX_BYTES = 20 * 1024 * 1024
MAX_REDIRECTS = 5
MAX_SECONDS = 28


_slots = shares.Slots(8)


async def download(caller: Caller, url: str, dest: str) -> ChangeAttempt:
    """Fetch a file for a client, and give the step that saves it."""
    _require_allowed(url, "The URL")
    await pools.quick(_destination, caller, dest)
    data = await fetch(url, partial(switches.may_download, caller))
    return partial(_save, caller, dest, FileContent(data, None))


async def fetch(url: str, still_allowed: Callable[[], None]) -> bytes:
    """Fetch a file from one of the download hosts. `still_allowed` raises if the fetching must stop."""
    _require_allowed(url, "The URL")
    try:
        async with asyncio.timeout(MAX_SECONDS), _slots.held():
            return await _fetch(url, still_allowed)
    except TimeoutError:
        raise _failed(f"it took over {MAX_SECONDS} s", retryable=True) from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, zlib.error) as error:
        untrusted = _is_untrusted(error)
        cause = "the host's certificate is not trusted" if untrusted else type(error).__name__
        raise _failed(cause, retryable=not untrusted) from None


def _require_allowed(url: str, what: str) -> None:
    host = network.host_of(url)
    if host is None or not url.lower().startswith("https://"):
        raise BridgeError(
            "invalid_url", f"{what} is not a plain https:// address.", "Give one, with no user name in it."
        )
    allowed = lines(workbench_settings().download_hosts.lower())
    if not any(network.host_matches(host, pattern) for pattern in allowed):
        raise BridgeError(
            "host_not_allowed",
            f"{what} leads to {clip(host, 100)}, and downloads may come only from: "
            f"{clip(', '.join(allowed), 500) or 'nowhere'}.",
            f"The owner can change that with `{program.NAME} config set download_hosts HOSTS`.",
            status=403,
        )


def _destination(caller: Caller, dest: str) -> str:
    switches.may_download(caller)
    path_access = PathAccess(caller)
    path = writing.locate_to_write(path_access, dest).real
    if os.path.lexists(path) or paths.is_link(path_access, dest):
        raise paths.already_there(dest, "Choose another file name.")
    if dest.endswith(("/", os.sep)) or not os.path.isdir(os.path.dirname(path)):
        raise BridgeError(
            "no_parent",
            f"The folder of {clip(dest, 300)} does not exist.",
            "Name a new file in an existing folder.",
            status=404,
        )
    return path


@cache
def _trust() -> ssl.SSLContext:
    """Give the usual authorities, or those of SSL_CERT_FILE or SSL_CERT_DIR."""
    return httpx.create_ssl_context(trust_env=True)


async def _fetch(url: str, still_allowed: Callable[[], None]) -> bytes:
    verify = await pools.quick(_trust)
    headers = {"Accept-Encoding": "identity"}
    async with httpx.AsyncClient(verify=verify, trust_env=False, timeout=None, headers=headers) as http:
        for _ in range(MAX_REDIRECTS + 1):
            async with http.stream("GET", url) as response:
                if response.next_request is None:
                    return await _body(response, still_allowed)
                url = str(response.next_request.url)
                _require_allowed(url, "A redirect")
    raise _failed(f"it was redirected over {MAX_REDIRECTS} times")


async def _body(response: httpx.Response, still_allowed: Callable[[], None]) -> bytes:
    if response.status_code != 200:
        raise _failed(f"the host answered HTTP {response.status_code}", retryable=response.is_server_error)
    packing = response.headers.get("Content-Encoding", "identity").lower()
    if packing not in ("identity", "gzip", "deflate"):
        raise _failed("the host compressed it in an unknown way")
    # Unpacked here, since the library would unpack a chunk whole, however large that makes it.
    unpacker = None if packing == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
    data, received = bytearray(), 0
    async for chunk in response.aiter_raw():
        still_allowed()
        received += len(chunk)
        data += unpacker.decompress(chunk, MAX_BYTES + 1 - len(data)) if unpacker else chunk
        if max(received, len(data)) > MAX_BYTES:
            raise BridgeError(
                "too_large", "The file is over 20 MiB, and was not saved.", "Get a smaller one.", status=413
            )
    if unpacker and (not unpacker.eof or unpacker.unused_data):
        raise _failed("it arrived damaged", retryable=True)
    return bytes(data)


def _save(caller: Caller, dest: str, content: FileContent, *, approved: str) -> dict[str, Any]:
    with journal.locked():
        path = _destination(caller, dest)
        writes = [disk.FileWrite(path, None, content)]
        approval.require_approval(writes, approved)
        with journal.transaction(writes, needs_record=False):
            return {"path": path, "size": len(content.data), "sha256": content.digest}


def _failed(cause: str, *, retryable: bool = False) -> BridgeError:
    return BridgeError(
        "download_failed",
        f"The download failed: {cause}. Nothing was saved.",
        "Check the link, or get a fresh one.",
        retryable=retryable,
        status=502,
    )


def _is_untrusted(error: BaseException | None) -> bool:
    """httpx wraps the error of the TLS handshake in errors of its own."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None
