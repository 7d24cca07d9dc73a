"""The timeline of changes: writing several files atomically, noticing what commands changed, and undoing both."""
