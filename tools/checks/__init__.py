"""What `doctor` checks in the workbench."""
