"""Django connects to the database through this class, which notices that the data folder was replaced."""

import sqlite3
from typing import Any

from hermesbridge.storage import data_folder


class Connection(sqlite3.Connection):
    """A connection that a server cannot open once its folder is replaced, since it would be to another database."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        refuse_if_replaced()
        super().__init__(*args, **kwargs)


def refuse_if_replaced() -> None:
    """Raise as SQLite would, if it looked whether its files had been moved."""
    if data_folder.is_replaced():
        error = sqlite3.OperationalError(data_folder.REPLACED)
        error.sqlite_errorcode = sqlite3.SQLITE_READONLY_DBMOVED
        raise error
