"""Taking back one list of reftables. All its refs go back together, so none may have been touched since."""

from collections.abc import Mapping

from tools.changes import states
from tools.changes.git_rescue import content
from tools.changes.states import PathState, Step, present
from tools.changes.store import Store
from tools.git import refs, reftable
from tools.git.reftable import LIST, Stack, UnreadableTable
from tools.undo.reversal import Reversal

_TOUCHED = "holds all refs together, in the reftable format, and one of them has been changed since"
_REMEDY = "Undo the later change first, or move the ref back with git."


class Tables:
    """The tables of a repository or a worktree: those that it has now, and those that the changes kept."""

    def __init__(self, store: Store, folder: str, chains: Mapping[str, list[Step]]) -> None:
        self._store, self._folder, self._chains = store, folder, chains
        self.chain = chains.get(refs.path_of(folder, LIST), [])

    def stack_at(self, listing: PathState | None) -> Stack:
        return reftable.stack_of(content(listing, self._store), self._read)

    def first_disturbed(self, ignored: tuple[str, ...] = ()) -> Step | None:
        """Give the newest step after which someone else touched a ref, if there is one."""
        later = [*(step.before for step in self.chain[1:]), present(self.chain[0].path)]
        for step, found in reversed(list(zip(self.chain, later, strict=True))):
            if states.same_content(step.after, found):
                continue
            stack = reftable.current(self._folder) if step is self.chain[-1] else self.stack_at(found)
            if not stack.only_tidies(self.stack_at(step.after), ignored):
                return step
        return None

    def take_back(self, reversal: Reversal) -> Stack:
        """Put back the earlier list with its tables, and give the refs as they will be."""
        path, earlier = self.chain[0].path, self.chain[0].before
        now = reftable.current(self._folder)
        if states.same_content(present(path), earlier):
            return now
        disturbed = self.first_disturbed()
        if disturbed:
            reversal.refuse(disturbed, _TOUCHED, remedy=_REMEDY)
            return now
        goal, listing = self.stack_at(earlier), content(earlier, self._store)
        wanted = reftable.tables_in(listing)
        for name in {*wanted, *reftable.tables_in(refs.read(self._folder, LIST))}:
            table = refs.path_of(self._folder, name)
            if name not in wanted:
                reversal.write(present(table), table, None)
            elif present(table) is None:
                reversal.write(None, table, self._read(name), earlier)
        reversal.write(present(path), path, listing if earlier else None, earlier)
        return goal

    def _read(self, name: str) -> bytes:
        data = refs.read(self._folder, name)
        if data:
            return data
        for step in self._chains.get(refs.path_of(self._folder, name), []):
            for state in (step.before, step.after):
                if state and state.size and self._store.has(state.digest):
                    return content(state, self._store)
        raise UnreadableTable(name)
