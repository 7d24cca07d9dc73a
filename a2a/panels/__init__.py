"""Delegation's part of the dashboard. Each module here is found by itself."""
