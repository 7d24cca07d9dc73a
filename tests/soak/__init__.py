"""Faults under load. `make test` runs the short form and `make soak` the long; docs/contributing.md says how."""
