"""General utilities. The relay imports some, so this file stays empty."""
