"""The timeline: every change that a patch, command, task or undo made to files, and the way back.

A change is a list of steps, each of which takes one path from one state to another (`states`). The contents that the
states name lie in the `store`. Whatever writes files or records does so under the one lock of the `journal`.

1. A change comes about in one of two ways.
   - The bridge writes it, for a patch or an undo. If it touches a file that other programs run unasked, such as a
     commit hook, it first waits for the owner's `approval`. The `journal` then replaces all of its files or none, even
     if the process dies.
   - A command or task writes it. `checkpoints` scans the roots before and after, and takes the difference.
     `snapshots` takes each root's first scan ahead of time, and `flags` tells the owner of what other programs run.
2. `recorder` records the change. `timeline` finds it again, and forgets it once it is old or takes too much room.
3. `summary` puts it into words, and `diffs` works out its diff from the store whenever that is asked for.
4. `undo` takes it back: `reversal` works out what to write, and the result is a change like any other.

A scan cannot tell who wrote, so a command's change also holds what the owner saved meanwhile. Ignored folders,
protected files and very large ones are not covered, and a change says so. `purge` takes secrets out of the data that
versions before 0.3 kept.
"""
