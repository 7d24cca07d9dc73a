"""What `connect hermes` sets up for delegation."""
