#!/bin/sh
# Starts the parent process of forking.py. The bridge knows a live server by the word `runserver` on its command line.
exec "$FORK_PYTHON" "$@" runserver
