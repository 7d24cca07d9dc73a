"""Patches: reading them, placing their hunks, writing all of their files or none, and undoing them."""
