"""The work of `read` and `view_image`."""
