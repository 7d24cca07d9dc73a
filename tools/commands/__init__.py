"""Commands: which may run, how they are confined, and their life as processes."""
