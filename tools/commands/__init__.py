"""Commands, in the order in which one passes through here.

`rules` finds the rule for a line, and `permits` decides on its rights. If the owner must be asked, it waits in
`approvals`. `sessions` takes it from its start to its end, with a checkpoint and a sandbox around its `process`.
If it has a witness, it may raise `questions` as it runs, such as about a file that the `quarantine` has taken out.
`records` has its row in the database, and `replies` tells the client what came of it.
"""
