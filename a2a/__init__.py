"""Delegation: all that asks Hermes for something.

`ledger/` stores each task, and `dispatch/dispatcher.py` sends it to Hermes through one of three `backends`: `gateway/`,
`protocol/client/` or `workers/`. While it runs, `task_tools/` answers its tool calls, within what `grants` allows.
Tasks arrive by `mcp/`, `api` and `protocol/server/`. `kanban/` has epics, and the boards that their cards lie on.
"""
