"""The admin pages for delegation. Each module here is found by itself."""
