"""Laying out files, and seeing whether any has changed."""

import json


def put(file, content="text"):
    """Write bytes, text or else JSON, with any folders that are missing."""
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(content.encode() if isinstance(content, str) else content)
    return file


def tree(folder):
    """Everything below a folder, by relative path: a file's bytes, or False for anything else."""
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
