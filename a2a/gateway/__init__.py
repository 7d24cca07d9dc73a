"""The `runs` backend: a turn is a run on Hermes's gateway API."""
