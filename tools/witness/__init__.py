"""A witness sees each write of one command in the full sandbox, and saves the old content before it lets the write go.

1. `witness` is the server's side. It has `main` fork a process for the command, and talks to it.
2. The launcher installs the seccomp filter of `calls`, by which every call that could change a file waits for that
   process. The `listener` receives each call, and `sandbox_view` works out which paths it names. Before
   the first one goes on, the `seals` are mounted.
3. `coverage` says whether undo covers a path. If so, the `tracker` saves what it holds, and the call goes on. If that
   cannot be saved, the call fails, or waits for the owner's yes.
   A write to a file that other programs run takes a `diversion` into one of the `drafts`, which the host cannot see.
4. Once the call has returned and the command has closed the file, the tracker notes what the path holds then. Whatever
   is written later is someone else's work.
5. All of this goes into the command's `testimony`, a folder that outlasts a crash. It becomes a change at the end.

Two writers of one file cannot be told apart while the command has it open, or in the few milliseconds after. A program
can also swap a path in its memory after the witness has read it, which is why a scan remains as a safety net.
Only `witness` imports Django.
"""
