"""What `doctor` checks of identity."""
