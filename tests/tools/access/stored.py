"""All that a data folder holds, for a test to search."""

import gzip
import sqlite3
import zlib
from contextlib import closing


def everything_in(data_folder):
    """The bytes of its files, and the undo store's contents unpacked. Backups of upgrades are left out."""
    files = [path for path in data_folder.rglob("*") if not {"upgrades", "sandbox"} & set(path.parts)]
    raw = [path.read_bytes() for path in files if path.is_file()]
    with closing(sqlite3.connect(data_folder / "undo" / "store.sqlite3")) as store:
        unpacked = [zlib.decompress(data) for (data,) in store.execute("SELECT data FROM chunks")]
    unpacked += [gzip.decompress(file.read_bytes()) for file in data_folder.glob("undo/contents/*.gz")]
    return b"".join([*raw, *unpacked]).decode(errors="replace")
