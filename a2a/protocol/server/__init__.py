"""Serving A2A 1.0: the agent card and the JSON-RPC binding, in front of the ledger."""
