#!/usr/bin/env python3
"""The command line of a checkout. Installed, the same commands are `hermesbridge ...`."""

from hermesbridge.cli import main

if __name__ == "__main__":
    main()
