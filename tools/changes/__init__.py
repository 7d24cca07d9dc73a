"""Writing several files atomically, and undoing that."""
