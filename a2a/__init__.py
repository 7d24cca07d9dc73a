"""Asking Hermes for something: conversations, tasks, and the ways to carry them."""
