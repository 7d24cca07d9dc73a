"""The entry point. It chooses between the relay, which must start fast, and Django."""

import os
import sys

from hermesbridge.lib import program


def main() -> None:
    try:
        _run()
    except ModuleNotFoundError as error:
        remedy = "Run `.venv/bin/python manage.py …`, after `make run` has made .venv."
        if program.INSTALLED:
            remedy = "Install Hermes Bridge again."
        sys.exit(f"{sys.executable} lacks the package {error.name}. {remedy}")


def _run() -> None:
    if program.INSTALLED:
        sys.path.insert(0, str(program.BUNDLED_APPS))
    if sys.argv[1:2] == ["stdio"]:
        from hermesbridge.relay import stdio

        sys.exit(stdio.main(sys.argv[2:]))

    # Not setdefault: the owner's shell may be set up for another Django project.
    os.environ["DJANGO_SETTINGS_MODULE"] = "hermesbridge.settings"
    from hermesbridge.management.runner import execute

    execute([program.NAME, *sys.argv[1:]])
