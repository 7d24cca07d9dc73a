"""The workbench's part of `connect` and `setup`."""
