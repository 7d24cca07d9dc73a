"""From a call of `edit`, `write_file` or `apply_patch` to the files that it writes.

`parser` turns a patch into `edits`. `plan` checks each path, and gets each file's new bytes from `content`, which
splits the file with `lines` and places the hunks with `matcher`. `apply` has the timeline write the plan.
"""
