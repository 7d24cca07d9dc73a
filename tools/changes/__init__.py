"""The timeline: every change that a patch, command, task or undo made to files.

A change is a list of steps, each of which takes one path from one state to another (`states`). The contents that the
states name lie in the `store`, or beside it as `large_files`, until `retention` drops them.

1. A change comes about in one of three ways.
   - The bridge writes it, for a patch or an undo. If it touches a file that other programs run unasked, such as a
     commit hook, it first waits for the owner's `approval`. The `journal` then replaces all of its files or none, even
     if the process dies.
   - A witnessed command writes it. Its testimony gives the `witnessed_steps`.
   - Work with no witness writes it. Scans before and after give the `scanned_steps`, which may hold the owner's work
     too. `snapshots` takes each root's first scan ahead of time, `gap_question` asks about what does not fit, and
     `flags` tells the owner of what other programs run.
2. For a command or task, `checkpoints` opens and closes the record, under the `locks` of its own roots, and `outcome`
   makes a change of it. `git_rescue` adds the commits that it left to the next `git gc`, and `sqlite_files`
   knows which files of a database belong together.
3. `recorder` records the change. `timeline` finds it again, and `standing` knows what of it has been undone.
4. `summary` puts it into words, and `diffs` works out its diff from the store whenever that is asked for.

`rebuildable` folders and protected files are not covered. `purge` takes secrets out of the data that versions before
0.3 kept.
"""
