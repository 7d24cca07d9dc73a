"""From a call of `edit`, `write_file` or `apply_patch` to the files that it writes."""
