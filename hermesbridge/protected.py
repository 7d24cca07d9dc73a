"""What apps tell each other of places that matter for trust. Each adds to these from its `confinement` module."""

from collections.abc import Callable, Iterable

from hermesbridge.registry import Registry

files: Registry[Callable[[], Iterable[str]]] = Registry("confinement")
"""Each gives absolute paths of files that no client may write."""

writable_folders: Registry[Callable[[], Iterable[str]]] = Registry("confinement")
"""Each gives the real paths of folders that clients may write in, where the bridge trusts no program."""

readable_folders: Registry[Callable[[], Iterable[str]]] = Registry("confinement")
"""Each gives the real paths of folders that clients may read in, where no secret may be put."""
