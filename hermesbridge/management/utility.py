"""Running a command: ours or Django's, with the data folder ready and no traceback for a mistake."""

import gc
import sqlite3
import sys

import django
from django.core.management import CommandError, ManagementUtility
from django.db import DatabaseError

from hermesbridge import __version__
from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.storage import data_folder, failures

# Django's own commands that would otherwise meet a missing or empty database.
_NEED_DATABASE = frozenset(
    {"changepassword", "clearsessions", "createsuperuser", "dbshell", "dumpdata", "loaddata", "shell", "showmigrations"}
)


def execute(argv: list[str]) -> None:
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
    from hermesbridge.storage import database

    try:
        if name == "migrate":
            database.refuse_under_server()
            database.create_database()
        elif name in _NEED_DATABASE:
            database.prepare()
        elif name == "makemigrations":
            data_folder.folder()
        ManagementUtility(argv).execute()
    except CommandError as error:
        mistake = str(error).removeprefix("Error: ")
        sys.exit(f"{mistake[:1].upper()}{mistake[1:500]}. See `{program.NAME} {name} --help`.")
    except BridgeError as error:
        sys.exit(error.message)
    except BrokenPipeError:
        sys.exit(1)
    except (DatabaseError, sqlite3.Error) as error:
        if not failures.is_of_storage(error):
            raise
        sys.exit(failures.of_storage(error).message)
    except OSError as error:
        elsewhere = error.filename and not str(error.filename).startswith(str(data_folder.path()))
        sys.exit(
            f"{error.filename}: {error.strerror}. Check that path." if elsewhere else failures.of_storage(error).message
        )
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        database.close()
