"""File operations that follow no link."""
