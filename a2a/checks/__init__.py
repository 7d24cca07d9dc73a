"""What `doctor` checks of delegation."""
