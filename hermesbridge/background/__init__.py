"""The server's threads and long-lived coroutines."""
