"""What git can be in the middle of, such as a rebase, and the refs that it counts on until that ends."""

import os
from collections.abc import Container, Iterator, Mapping
from typing import NamedTuple

from tools.git import refs


class _Operation(NamedTuple):
    name: str
    marker: str
    """The file that is there for as long as it lasts."""
    progress: str
    """The file that each of its steps alters."""
    lists_refs: tuple[str, ...] = ()
    """The files that name the branches to which it returns."""


_OPERATIONS = (
    _Operation(
        "rebase", "rebase-merge/head-name", "rebase-merge/done", ("rebase-merge/head-name", "rebase-merge/update-refs")
    ),
    _Operation("rebase", "rebase-apply/head-name", "rebase-apply/next", ("rebase-apply/head-name",)),
    _Operation("git am", "rebase-apply/applying", "rebase-apply/next"),
    _Operation("merge", "MERGE_HEAD", "MERGE_HEAD"),
    _Operation("cherry-pick", "CHERRY_PICK_HEAD", "CHERRY_PICK_HEAD"),
    _Operation("revert", "REVERT_HEAD", "REVERT_HEAD"),
    _Operation("cherry-pick or revert", "sequencer/head", "sequencer/todo"),
    _Operation("bisect", "BISECT_START", "BISECT_LOG", ("BISECT_START",)),
)


def held_refs(folder: str, values: Mapping[str, str], rewound: Container[str]) -> Iterator[tuple[str, str]]:
    """Give each ref that an operation in any worktree counts on, with that operation's name.

    `values` has the refs and each worktree's HEAD. An operation lets go of what is put back with its `rewound` files.
    """
    for head in values:
        if head.startswith("refs/"):
            continue
        own = os.path.dirname(refs.path_of(folder, head))
        for operation in _OPERATIONS:
            marker = refs.path_of(own, operation.marker)
            if marker in rewound or not os.path.lexists(marker):
                continue
            names = [word for file in operation.lists_refs for word in os.fsdecode(refs.read(own, file)).split()]
            names = [name if name.startswith("refs/") else refs.BRANCHES + name for name in names]
            if refs.path_of(own, operation.progress) not in rewound:
                names += [head, values[head].removeprefix(refs.SYMBOLIC)]
            yield from ((name, operation.name) for name in names)
