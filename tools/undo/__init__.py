"""Undo takes changes back, all or none, and keeps whatever was written later. The result is a change like any other.

1. `undo_plan` picks the changes and paths that are asked for, and `undo_rights` says whether a client may have them.
2. `reversal` walks each path back from what it holds now, with `merging` where a later edit lies elsewhere in a file.
   `databases` go back with their logs, and never under a program. A repository goes back by `git_reversal`, and its
   refs and index entry by entry (`ref_reversal`), or its reftables together (`reftable_reversal`). `object_sources`
   checks the files that say which objects git needs, and `new_repositories` go whole or stay whole.
3. `checked_state` keeps a client from putting together something that the owner's git would obey.
4. `undo` writes the result through the journal, and records it.
"""
