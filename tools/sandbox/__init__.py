"""Confining a command: what it may reach, and one module for each system that enforces that."""
