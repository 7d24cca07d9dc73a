"""The text of PDF, Office and notebook files, for `read` and `find`."""
