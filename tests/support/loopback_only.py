"""Switch on the loopback interface of the namespace that `unshare --net` made, then run a command in it."""

import fcntl
import os
import socket
import struct
import sys

_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1

with socket.socket() as handle:
    fcntl.ioctl(handle, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
os.execv(sys.argv[1], sys.argv[1:])
