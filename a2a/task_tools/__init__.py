"""Hermes's tools, in a task.

`terms` gives the plugin a token for the task. The plugin then puts each tool call to `endpoint`, and `decision` says
what becomes of it: `shell` and `files` do the work through the gate with the client's rights, Hermes keeps a few tools,
and the rest wait for the owner. `turns` holds what a task has going, and ends it.
"""
