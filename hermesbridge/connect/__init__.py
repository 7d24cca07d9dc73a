"""`connect` and `rollback`: registering the bridge in other programs' files, and taking it out again."""
