"""The workbench tools, as clients see them."""
