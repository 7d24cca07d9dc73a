"""The delegation tools, as clients see them."""
