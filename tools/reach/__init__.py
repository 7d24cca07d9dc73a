"""What the workbench lets each client reach. Each module here is found by itself."""
