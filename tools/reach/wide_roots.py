"""Roots as wide as a disk or a home folder. They count even before any client has them."""

from pathlib import Path

from hermesbridge import reach
from hermesbridge.connect import levels
from tools.models import Root


@reach.bridge_parts.add
def wide_roots() -> reach.Powers:
    held = {}
    for root in Root.objects.filter(enabled=True):
        if why := levels.too_wide(Path(root.resolved)):
            held[f"lets clients read far more than a project: {why}"] = True
            held[f"lets them change anything in {root}, if writing is on"] = not root.read_only
    return reach.Powers.of(held)
