"""`import_config`: reading the files of the tools that the bridge replaces."""
