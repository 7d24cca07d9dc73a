"""Background workers: their `lifecycle`, the `backend` that carries each run as a task, and its `process`."""
