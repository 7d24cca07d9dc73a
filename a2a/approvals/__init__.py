"""The dangerous commands that Hermes asks about while it works."""
