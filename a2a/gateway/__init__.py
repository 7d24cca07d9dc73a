"""The `runs` backend: a turn is a run on Hermes's gateway API.

`backend` posts a `request` through the `client`. `stream` follows the run, `approval_tracker` passes on answers to what
it asks, and `transcript` reads what Hermes has stored of its session.
"""
