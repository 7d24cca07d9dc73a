"""What `doctor` checks in the core."""
