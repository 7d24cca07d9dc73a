"""Counting SQLite's steps. Unlike time, they do not depend on what else the machine is doing."""

from django.db import connection


def steps_of(work, unit=1):
    """In pytest's own process, and in whole multiples of `unit`."""
    steps = []
    connection.connection.set_progress_handler(lambda: steps.append(1), unit)
    try:
        work()
    finally:
        connection.connection.set_progress_handler(None, 0)
    return len(steps)
