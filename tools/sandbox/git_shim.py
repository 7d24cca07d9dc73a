"""This script is git's way from a sandbox to a remote. It hands the connection to `git_transport`, in the bridge.

Git starts it in place of ssh, or as the helper of a remote. It runs under `python -I -S`, so it imports nothing of the
bridge. Its arguments are the proxy's port, `ssh` or `helper`, and then git's own.
"""

import os
import shlex
import socket
import sys
import threading

SITE = "remote.hermesbridge.invalid"
SERVICES = ("git-upload-pack", "git-receive-pack")
OUTPUT, ERRORS, EXIT = 1, 2, 3
"""The bridge answers in frames: one of these, a length in four bytes, and so much data."""


def main() -> None:
    port, role, *words = sys.argv[1:]
    if role == "ssh":
        _as_ssh(int(port), words)
    else:
        _as_a_helper(int(port), words[0], words[-1])


def _as_ssh(port: int, words: list[str]) -> None:
    *options, host, line = words
    service, *paths = shlex.split(line)
    if service not in SERVICES or len(paths) != 1:
        sys.exit(f"The sandbox has no ssh agent and no keys, so it cannot run {service} on {host}.")
    address = f"{host}:{paths[0]}"
    if "-p" in options:
        address = f"ssh://{host}:{options[options.index('-p') + 1]}/{paths[0].removeprefix('/')}"
    _connect(port, address, service, os.environ.get("GIT_PROTOCOL", ""))


def _as_a_helper(port: int, name: str, address: str) -> None:
    if address.startswith(("http://", "https://")):
        os.execvp("git", ["git", "-c", "credential.helper=", "remote-http", name, url_for(address)])
    _read_line()
    os.write(1, b"connect\n\n")
    service = _read_line().removeprefix("connect ")
    if service not in SERVICES:
        return
    os.write(1, b"\n")
    path = os.path.expanduser(address.removeprefix("file://"))
    if ":" in path.partition("/")[0]:
        _connect(port, address, service, "")
    elif any(os.path.exists(f"{path}{ending}/HEAD") for ending in ("", ".git", "/.git")):
        variables = {key: value for key, value in os.environ.items() if key not in ("GIT_DIR", "GIT_WORK_TREE")}
        os.execvpe("git", ["git", service.removeprefix("git-"), path], variables)
    else:
        _connect(port, address if address.startswith("~") else os.path.abspath(path), service, "")


def url_for(address: str) -> str:
    """Git sends this name and password once the host asks for some. The bridge then uses the owner's."""
    return f"http://owner:ask@{SITE}/{os.fsencode(address).hex()}"


def _read_line() -> str:
    """Read no further than its end, since what follows is for the remote."""
    line = b""
    while (byte := os.read(0, 1)) not in (b"", b"\n"):
        line += byte
    return line.decode()


def _connect(port: int, address: str, service: str, protocol: str) -> None:
    bridge = socket.create_connection(("127.0.0.1", port))
    url = f"http://{SITE}/{os.fsencode(address).hex()}/{service}"
    bridge.sendall(f"POST {url} HTTP/1.1\r\nGit-Protocol: {protocol}\r\n\r\n".encode())
    answer = bridge.makefile("rb")
    status = answer.readline()
    while answer.readline().strip():
        pass
    if b" 200 " not in status:
        sys.exit(answer.read().decode(errors="replace").strip())
    threading.Thread(target=_send, args=[bridge], daemon=True).start()
    while head := answer.read(5):
        data = answer.read(int.from_bytes(head[1:]))
        if head[0] == EXIT:
            os._exit(data[0])
        while data:
            data = data[os.write(head[0], data) :]
    os._exit(1)


def _send(bridge: socket.socket) -> None:
    try:
        while data := os.read(0, 65536):
            bridge.sendall(data)
        bridge.shutdown(socket.SHUT_WR)
    except OSError:
        return  # The remote has ended, and its last words are on their way.


if __name__ == "__main__":
    main()
