"""The files as a patch has left them so far, since it may name one twice."""

import os

from hermesbridge.errors import BridgeError
from hermesbridge.lib.text import clip
from tools.access import paths
from tools.access.paths import CheckedPath, PathAccess
from tools.fs import disk
from tools.fs.disk import Content, Folder, Link
from tools.fs.links import links_on_the_way

MAX_PATCHED_BYTES = 50 * 1024 * 1024

Node = Content | Link | Folder


class Draft:
    def __init__(self, path_access: PathAccess) -> None:
        self.path_access = path_access
        self.before: dict[str, Node | None] = {}
        self.now: dict[str, Node | None] = {}
        self.folder_entries = 0
        self._handled_bytes = 0

    def load(self, place: CheckedPath, given: str, limit: int = MAX_PATCHED_BYTES) -> Node | None:
        """Give what is at a path by now, following no link."""
        if place.real not in self.now:
            try:
                status = disk.status_of(place.real)
                if status is None:
                    disk.load(place.real, 0)  # It raises if a file stands in place of one of the folders.
                else:
                    require_size(given, status.st_size, limit)
                node = disk.load_node(place.real, limit)
            except OSError as error:
                raise self.path_access.failure(place, given, error) from None
            require_size(given, len(node.data) if isinstance(node, Content) else 0, limit)
            self.before[place.real] = self.now[place.real] = node
        return self.now[place.real]

    def require_free(self, place: CheckedPath, given: str, remedy: str) -> None:
        taken = self.now[place.real] is not None if place.real in self.now else os.path.lexists(place.real)
        if taken or paths.is_link(self.path_access, given):
            raise paths.already_there(given, remedy)
        self.load(place, given)

    def require_reachable(self, given: str) -> None:
        """Refuse a path through a link that the patch has removed, since on the disk it still leads elsewhere."""
        for link in links_on_the_way(self.path_access.spell_out(given)):
            if link in self.now and self.now[link] != self.before[link]:
                cause = f"{clip(given, 300)} leads through the link {clip(link, 300)}, which this patch removes first."
                raise BridgeError("invalid_path", cause, "Name the file by its real path, or send two patches.")

    def count(self, size: int) -> None:
        self._handled_bytes += size
        if self._handled_bytes > MAX_PATCHED_BYTES:
            remedy = "Send it in parts, or use a command."
            raise BridgeError("too_large", "The change's files are over 50 MiB in all.", remedy, status=413)


def require_size(given: str, size: int, limit: int) -> None:
    if size > limit:
        cause = f"{clip(given, 300)} is over {limit // 1024 // 1024} MiB."
        raise BridgeError("too_large", cause, "Use a command for it.", status=413)
