"""Molecule's peers: a `listener` on its own port, an `inbox` that makes tasks, and an `outbox` of their replies."""
