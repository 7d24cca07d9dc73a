"""`find`: listing the files under a folder, and searching their text."""
