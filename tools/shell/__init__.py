"""Shell lines: how one is read, and the shell, PATH and variables that it runs with. This imports no Django."""
