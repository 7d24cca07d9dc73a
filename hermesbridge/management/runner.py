"""Running a command: ours or Django's, with the data folder ready and no traceback for a mistake."""

import gc
import sqlite3
import sys
from contextlib import nullcontext
from typing import NoReturn

import django
from django.core.management import CommandError, ManagementUtility
from django.db import DatabaseError

from hermesbridge import __version__
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program, visible
from hermesbridge.storage import data_folder, failures

# Django's own commands that would otherwise meet a missing or empty database.
_NEED_DATABASE = frozenset(
    {"changepassword", "clearsessions", "createsuperuser", "dbshell", "dumpdata", "loaddata", "shell", "showmigrations"}
)


def execute(argv: list[str]) -> None:
    if argv[1:] == ["help", "stdio"]:
        from hermesbridge.relay import stdio

        sys.exit(stdio.main(["--help"]))
    name = argv[1] if len(argv) > 1 else "help"
    if name in ("version", "--version"):
        sys.stdout.write(f"{__version__}\n")
        return
    # Scanning the modules for garbage, as they load and again at exit, would be much of a command's time.
    # Only they are frozen: the collection at exit is what closes the pools' connections, and so the database's log.
    gc.disable()
    django.setup()
    gc.freeze()
    gc.enable()
    from hermesbridge.management import help_text
    from hermesbridge.management.base import discard_output
    from hermesbridge.storage import database

    try:
        if text := help_text.asked_for(argv[1:]):
            sys.stdout.write(text)
            sys.stdout.flush()
            return
        help_text.require_known(name)
        if name in _NEED_DATABASE:
            database.prepare()
        elif name == "makemigrations":
            data_folder.folder()
        with database.migrating() if name == "migrate" else nullcontext():
            ManagementUtility(argv).execute()
        sys.stdout.flush()
    except CommandError as error:
        mistake = str(error).removeprefix("Error: ")
        _fail(f"{mistake[:1].upper()}{mistake[1:500]}. See `{program.NAME} {name} --help`.")
    except BridgeError as error:
        _fail(error.message)
    except BrokenPipeError:
        discard_output()
    except (DatabaseError, sqlite3.Error) as error:
        if not failures.is_of_storage(error):
            raise
        _fail(failures.of_storage(error).message)
    except OSError as error:
        elsewhere = error.filename and not str(error.filename).startswith(str(data_folder.path()))
        if elsewhere:
            _fail(f"{error.filename}: {error.strerror}. Check that path.")
        _fail(failures.of_storage(error).message)
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        database.close()


def _fail(message: str) -> NoReturn:
    sys.exit(visible.inert(message))
