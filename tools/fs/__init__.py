"""File operations that follow no link. None uses Django."""
