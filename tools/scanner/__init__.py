"""The scanner is the one process that walks the roots, so that their lists burden neither the server nor its threads.

It does two kinds of work, each on a thread and a channel of its own, so that neither waits for the other:

- A scan (`scan`) brings undo's copy of a root (`index`) up to date, and tells the checkpoints what changed. It keeps
  what fits the `budget`, and a thread makes the `copies` of large files. The `indexes` stay in memory.
- A survey (`surveyor`) lists what a sandbox must guard: protected files, repositories and sockets.

Both learn from one `watcher` which folders have changed. `scanner` is the server's side, which starts the process, asks
it and ends it. `main` is the process's side, and `protocol` has their messages. Only `scanner` imports Django.
"""
