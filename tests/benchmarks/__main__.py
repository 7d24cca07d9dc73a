"""Prints a Markdown table. Name parts to run only those: `make bench ARGS=workbench`."""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

from tests.support.bridge import Bridge

PARTS = ("workbench", "files", "relay", "commands", "witness", "undo", "review", "delegation", "lists")

print("| Work | Bridge | Beside | Figure | Goal | |\n|---|---|---|---|---|---|")
for part in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as folder:
        bridge = Bridge(Path(folder).resolve())
        try:
            for row in import_module(f"tests.benchmarks.{part}").measure(bridge.start()):
                print(row, flush=True)
        finally:
            bridge.close()
