"""A stand-in for a tunnel and the internet before it, on loopback.

It is an HTTPS proxy. It serves one host name, with a certificate of its own, from the bridge, and refuses every other.
"""

import asyncio
import ssl
import threading
from contextlib import closing, suppress
from urllib.parse import urlsplit

import trustme


class Tunnel:
    def __init__(self, host, bridge):
        self.host, self._bridge_port = host, urlsplit(bridge.url).port
        authority, self._tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert(host).configure_cert(self._tls)
        self.certificate = bridge.folder / "tunnel-authority.pem"
        authority.cert_pem.write_to_path(self.certificate)
        listening = threading.Event()
        self._thread = threading.Thread(target=asyncio.run, args=(self._serve(listening),), daemon=True)
        self._thread.start()
        listening.wait()

    @property
    def environment(self):
        """What makes Codex and Claude Code use and trust it."""
        trust = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(self.certificate))
        return trust | dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), self.url) | {"NO_PROXY": "127.0.0.1,localhost"}

    def close(self):
        self._stop()
        self._thread.join()

    async def _serve(self, listening):
        loop, stopped = asyncio.get_running_loop(), asyncio.Event()
        self._stop = lambda: loop.call_soon_threadsafe(stopped.set)
        with closing(await asyncio.start_server(self._connect, "127.0.0.1", 0)) as server:
            self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
            listening.set()
            await stopped.wait()

    async def _connect(self, reader, writer):
        with closing(writer), suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            if not (await reader.readuntil(b"\r\n\r\n")).startswith(f"CONNECT {self.host}:443 ".encode()):
                writer.write(b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\n\r\n")
                return
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await writer.start_tls(self._tls)
            from_bridge, to_bridge = await asyncio.open_connection("127.0.0.1", self._bridge_port)
            await asyncio.gather(_copy(reader, to_bridge), _copy(from_bridge, writer))


async def _copy(reader, writer):
    with closing(writer), suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
