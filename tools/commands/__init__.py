"""Commands, in the order in which one passes through here.

`rules` finds the rule for a line, and `permits` decides on its rights. If the owner must be asked, it waits in
`approvals`. `sessions` takes it from its start to its end, with a checkpoint and a sandbox around its `process`.
In a sandbox it may raise `questions` as it runs, such as about its `held_files`, which other programs would run, and
`network_questions`, about a host, or a git remote that `remote_rules` does not allow.
`records` has its row in the database, and `replies` tells the client what came of it, with `hints`.
"""
