"""The scanner's main loop. It answers each request on stdin, and ends when the server closes that."""

import json
import os
import sqlite3
import sys
import time
from pathlib import Path
from typing import Any

from tools.access import secret_content
from tools.changes import states, store
from tools.changes.store import Store
from tools.git import repository
from tools.scanner.index import TreeIndex
from tools.scanner.protocol import ScanLimits, ScanQuestion, ScanRequest, ScanResult, ScanStatus
from tools.scanner.scan import Scan

RETRY_SECONDS = 3600
"""A tree that was too large is not counted again for this long."""
MAX_INDEXES = 32

_indexes: dict[str, TreeIndex] = {}


def main() -> None:
    try:
        for line in sys.stdin:
            *fields, limits = json.loads(line)
            _send({"answer": _answer(ScanRequest._make([*fields, ScanLimits(*limits)]))})
    except BrokenPipeError:
        os._exit(0)


def _send(message: dict[str, Any]) -> None:
    sys.stdout.write(json.dumps(message) + "\n")
    sys.stdout.flush()


def _ask(question: ScanQuestion, paths: list[str]) -> dict[str, str]:
    """Ask the server which paths are protected, so that only one piece of code decides that."""
    _send({"question": question, "paths": paths})
    if not (line := sys.stdin.readline()):
        os._exit(0)
    return dict(json.loads(line))


def _answer(request: ScanRequest) -> ScanResult:
    """Scan in one transaction. If that fails, what is in memory is ahead of the store, and is dropped."""
    try:
        with store.opened(Path(request.data_folder)) as opened:
            opened.sql("BEGIN IMMEDIATE")
            return _scan(opened, request)
    except (OSError, sqlite3.Error) as error:
        _forget(request.top)
        return ScanResult(ScanStatus.FAILED, getattr(error, "strerror", None) or str(error))


def _scan(opened: Store, request: ScanRequest) -> ScanResult:
    top, is_free = request.top, not request.watchers
    found = opened.sql("SELECT policy, version, status, at FROM trees WHERE top = ?", [top]).fetchone()
    policy, version, was, at = found or (None, None, None, 0)
    if is_free and policy == request.policy and was == ScanStatus.TOO_LARGE and abs(time.time() - at) < RETRY_SECONDS:
        return ScanResult(ScanStatus.TOO_LARGE)
    if is_free and policy != request.policy:
        opened.drop_tree(top)
        version = None
    if top in _indexes and (version is None or _indexes[top].version != version):
        _forget(top)
    index = _indexes[top] = _indexes.pop(top) if top in _indexes else TreeIndex(opened, top)  # The newest goes last.
    index.policy = index.policy or request.policy
    status = Scan(opened, index, request, _ask).run()
    if status == ScanStatus.TOO_LARGE and is_free:
        _forget(top)
        opened.drop_tree(top)
        index = _indexes[top] = TreeIndex(opened, top)
        index.policy = request.policy
        index.save(opened, ScanStatus.TOO_LARGE)
        return ScanResult(status)
    index.save(opened, status if status == ScanStatus.SCANNING else ScanStatus.READY)
    for unused in list(_indexes)[:-MAX_INDEXES]:
        _forget(unused)
    return _describe(index, status, request.wanted)


def _forget(top: str) -> None:
    if index := _indexes.pop(top, None):
        index.watch.close()


def _describe(index: TreeIndex, status: ScanStatus, wanted: list[str]) -> ScanResult:
    lacking = (path for path, state in index.skipped.items() if state.reason != states.SPECIAL)
    incomplete = {repository.dot_git_of(path) for path in lacking if not secret_content.is_settings_file(path)}
    ignored = sorted(path for path, state in index.skipped.items() if state.reason == states.IGNORED)
    known = {path: states.to_json(index.states.get(path)) for path in wanted if _is_covered(index, path)}
    repositories = index.repositories | ({index.top} if repository.dot_git_of(index.top) and not incomplete else set())
    return ScanResult(status, "", sorted(repositories - incomplete), ignored, known)


def _is_covered(index: TreeIndex, path: str) -> bool:
    while path not in index.states and path != index.top:
        path = os.path.dirname(path)
    return path not in index.skipped
