"""The indexes that were used most lately, which stay in memory from one scan to the next."""

import sqlite3
from pathlib import Path

from tools.changes import states, store
from tools.changes.store import Store
from tools.scanner.index import TreeIndex
from tools.scanner.protocol import ScanRequest, ScanResult, ScanStatus
from tools.scanner.scan import AskServer, Scan
from tools.scanner.watcher import Watcher

MAX_INDEXES = 64


class Indexes:
    def __init__(self, watcher: Watcher, ask: AskServer) -> None:
        self._watcher = watcher
        self._ask = ask
        self._by_top: dict[str, TreeIndex] = {}

    def scan(self, request: ScanRequest) -> ScanResult:
        """Scan a tree. If that fails, what is in memory is ahead of the store, and is dropped."""
        try:
            with store.opened(Path(request.data_folder)) as opened:
                return self._scan(opened, request)
        except (OSError, sqlite3.Error) as error:
            self._forget(request.top)
            return ScanResult(ScanStatus.FAILED, getattr(error, "strerror", None) or str(error))

    def _scan(self, opened: Store, request: ScanRequest) -> ScanResult:
        found = opened.sql("SELECT policy, version FROM trees WHERE top = ?", [request.top]).fetchone()
        policy, version = found or (None, None)
        if found and policy != request.policy and not request.checkpoints:
            opened.drop_tree(request.top)
            version = None
        index = self._index(opened, request, version)
        scan = Scan(opened, index, request, self._ask)
        if not found:
            scan.tell_of_lost_data()
        status = scan.run()
        findings = index.findings()
        return ScanResult(
            status,
            repositories=findings.repositories,
            states={path: states.to_json(index.states.get(path)) for path in request.wanted if index.covers(path)},
            gaps=findings.gaps,
            gap_count=findings.gap_count,
            needs_a_sweep=scan.has_changed and opened.needs_a_sweep(),
        )

    def _index(self, opened: Store, request: ScanRequest, version: str | None) -> TreeIndex:
        """Give the index that is in memory if it has the store's version, and else read it from the store."""
        top = request.top
        if top in self._by_top and (version is None or self._by_top[top].version != version):
            self._forget(top)
        index = self._by_top.pop(top, None) or TreeIndex(opened, top, self._watcher)
        index.policy = index.policy or request.policy
        self._by_top[top] = index  # The newest goes last.
        for unused in list(self._by_top)[:-MAX_INDEXES]:
            self._forget(unused)
        return index

    def _forget(self, top: str) -> None:
        if index := self._by_top.pop(top, None):
            index.close()
