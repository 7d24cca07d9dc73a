"""The sandbox confines a command. `sandbox.Sandbox` builds one, watches it and checks it, in these stages:

1. `levels` finds by a trial what this machine can enforce: the full sandbox, Landlock alone, or nothing.
2. `policy` turns the client's roots and the command's `Rights` into the folders that it may read and write.
3. The scanner surveys those folders for protected files, repositories and sockets.
4. `mounts` lays out the file system that bubblewrap will show. `masks` covers each protected file with a stand-in, and
   `git_view` keeps git from taking those for changes. `scratch` holds a private home and /tmp, which `home` furnishes.
   `network` gives a private loopback, whose ways out are the `proxy`, to `hosts` that are listed or asked about,
   `local_ports`, and the `git_transport`. The way in is by `dev_servers`.
5. `spawn` starts `launcher`, which becomes bubblewrap, applies `landlock`'s grants inside, hands its writes to
   the witness, and executes the command.
6. While it runs, `masks` covers the secrets that appear, by `late_mounts` and the `mounter`, and `caps` measures it.
7. `git_guard` watches each repository's controls (`git_controls`), the files that decide what git runs. Those of the
   owner's repositories are mounted read-only, or refused by the witness, which costs no time. `authorship` says who has
   changed any other. The command's hooks, and its settings but for the harmless (`git_settings`), go to `set_aside`.
   After a crash, the next start does this from the `guard_record`.
8. With no witness, the `quarantine` takes out what it writes for other programs to run.

Landlock alone has no mounts, masks or loopback: protected files are open, and git's hooks are only checked afterwards.
No level filters the calls to the kernel, other than those that open a socket or write, and none guards the code that
the owner runs later. A new secret is in sight until the next survey, and what is planted in a new repository stays
until the command ends.
"""
