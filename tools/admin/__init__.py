"""The workbench's admin pages. Each module here is found by itself."""
