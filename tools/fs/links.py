"""A path may lead through links, and each of them is a place where it can be turned elsewhere."""

import os

MAX_LINKS = 40


def links_on_the_way(path: str) -> list[str]:
    """List where each link lies that is followed to reach an absolute path."""
    found: list[str] = []
    here, ahead = os.sep, path.split(os.sep)[::-1]
    while ahead and len(found) < MAX_LINKS:
        step = os.path.normpath(os.path.join(here, ahead.pop()))
        try:
            target = os.readlink(step)
        except OSError:
            here = step
        else:
            found.append(step)
            here = os.sep if os.path.isabs(target) else here
            ahead += target.split(os.sep)[::-1]
    return found
