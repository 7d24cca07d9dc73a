"""`hermes chatbridge`, which runs the bridge's own commands."""

import json
import os
import subprocess
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from . import link, shared_folder


def install(ctx: Any) -> None:
    ctx.register_cli_command("chatbridge", "Check or start Hermes Bridge", _add_arguments, _run)


def _add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="chatbridge_action")
    actions.add_parser("status", help="say whether the bridge runs, and what is switched on")
    serve = actions.add_parser("serve", help="run the bridge until Ctrl-C, unless it runs already")
    serve.add_argument("--port", type=int, metavar="N", help="listen here, not on the bridge's own setting")


def _run(arguments: Namespace) -> None:
    # Hermes ignores what this returns, so it exits by itself.
    words = ["status"]
    if arguments.chatbridge_action == "serve":
        words = ["runserver", "--unless-running", *([] if arguments.port is None else [str(arguments.port)])]
    try:
        bridge = link.read()
        command = [*bridge["command"], *words]
        environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONHOME")}
        environment |= {"HERMESBRIDGE_HOME": bridge["home"], "HERMES_HOME": _connected_home(bridge["home"])}
        if os.name == "posix":  # So that a signal meant for the server reaches it.
            os.execve(command[0], command, environment)
        sys.exit(subprocess.call(command, env=environment))
    except link.Refused as refusal:
        sys.exit(str(refusal))
    except OSError as error:
        sys.exit(f"The bridge could not be started ({error}). If it has moved, run its `connect hermes` again.")


def _connected_home(data_folder: str) -> str:
    """Give the home that `connect` recorded, whichever profile this command was typed in."""
    try:
        return str(json.loads(Path(data_folder, "environment.json").read_bytes())["HERMES_HOME"])
    except (OSError, ValueError, KeyError, TypeError):
        return str(shared_folder.root_home())
