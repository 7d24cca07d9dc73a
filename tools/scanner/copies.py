"""The copies of a tree's large files, which a thread makes, so that the scans of other trees need not wait."""

import errno
import os
import time
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import NamedTuple

from tools.changes import large_files
from tools.changes.large_files import Draft
from tools.fs import disk, safe_open
from tools.git import repository

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class CopyOrder(NamedTuple):
    version: tuple[int, ...]
    """Changes whenever the file does."""
    is_kept: bool
    """If not, only its digest is wanted."""
    may_be_stored: bool


class Copy(NamedTuple):
    draft: Draft
    status: os.stat_result
    began: int
    staged: str
    attributes: str


class Copies:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._thread = ThreadPoolExecutor(1, "copies")
        self._started: dict[str, tuple[CopyOrder, Future[Copy]]] = {}

    def start(self, path: str, order: CopyOrder) -> None:
        """Start a copy, unless the same is under way."""
        if path in self._started and self._started[path][0][:2] == order[:2]:
            return
        self.drop(path)
        self._started[path] = order, self._thread.submit(self._copy, path, order)

    def finished(self, paths: Iterable[str], seconds: float) -> list[str]:
        """Wait for these copies for so long at most, and list those that are done."""
        futures = {self._started[path][1]: path for path in paths}
        return [futures[future] for future in wait(futures, max(seconds, 0)).done]

    def take(self, path: str) -> tuple[CopyOrder, Copy]:
        """Give a copy that is done, or raise what it failed with."""
        order, future = self._started.pop(path)
        return order, future.result()

    def drop(self, path: str) -> None:
        if path in self._started:
            _, future = self._started.pop(path)
            future.cancel()
            future.add_done_callback(_discard)

    def close(self) -> None:
        for path in list(self._started):
            self.drop(path)
        self._thread.shutdown(wait=False)

    def _copy(self, path: str, order: CopyOrder) -> Copy:
        began = time.time_ns()
        with safe_open.open_file(path) as file:
            status, attributes, staged = os.fstat(file.fileno()), disk.attributes_of(file.fileno()), ""
            if repository.is_index(path):
                staged = repository.staged(file.read(repository.MAX_INDEX_BYTES))
            if order.may_be_stored or not order.is_kept:
                measured = large_files.measure(file)
                if not order.is_kept or large_files.find(measured.digest, self._folder):
                    return Copy(measured, status, began, staged, attributes)
            return Copy(large_files.copy(file, self._folder), status, began, staged, attributes)


def _discard(future: Future[Copy]) -> None:
    if not future.cancelled() and not future.exception():
        future.result().draft.discard()
