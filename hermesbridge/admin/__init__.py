"""The core's admin pages. Each module here is found by itself."""
