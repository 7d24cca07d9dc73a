"""A stand-in for the registries of Python and Node, with one package in each."""

import base64
import hashlib
import io
import json
import ssl
import tarfile
import zipfile
from contextlib import closing, contextmanager

import trustme

from tests.support import loopback
from tests.support.files import put


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        archive.writestr("greet.py", "WORD = 'hello'\n")
        archive.writestr("greet-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1.0\n")
        archive.writestr("greet-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr("greet-1.0.dist-info/RECORD", "")
    return data.getvalue()


def tarball():
    manifest = {"name": "greet", "version": "1.0.0", "scripts": {"postinstall": "touch ../../script-ran"}}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, text in (("package.json", json.dumps(manifest)), ("index.js", "module.exports = 'hello'")):
            (member := tarfile.TarInfo(f"package/{name}")).size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return data.getvalue()


@contextmanager
def stand_in(host, tls=None):
    """Serve as both package registries, and give the address."""

    class Server(loopback.Server):
        def server_bind(self):
            self.socket.bind((host, 0))
            self.server_port = self.socket.getsockname()[1]

    class Handler(loopback.Handler):
        def do_GET(self):
            kind, data = pages.get(self.path, ("text/plain", self.headers["Host"].encode()))
            self.send_response(200)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    with closing(Server(Handler, tls=tls)) as server:
        address, packed, name = f"{host}:{server.server_port}", tarball(), "greet-1.0-py3-none-any.whl"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(packed).digest()).decode()
        version = {"name": "greet", "version": "1.0.0"}
        version["dist"] = {"tarball": f"https://{address}/greet.tgz", "integrity": integrity}
        about = {"name": "greet", "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": version}}
        pages = {
            "/simple/greet/": ("text/html", f'<a href="/{name}">{name}</a>'.encode()),
            f"/{name}": ("application/zip", wheel()),
            "/greet": ("application/json", json.dumps(about).encode()),
            "/greet.tgz": ("application/gzip", packed),
        }
        server.start()
        yield address


def certified(user_home):
    """Give what a server at 127.0.0.2 needs for TLS, and put its authority's certificate into a home."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    # Through a proxy, npm checks the certificate of a bare address against the name localhost.
    authority.issue_cert("127.0.0.2", "localhost").configure_cert(tls)
    put(user_home / "authority.pem", authority.cert_pem.bytes())
    return tls
