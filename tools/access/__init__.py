"""What a client may touch."""
