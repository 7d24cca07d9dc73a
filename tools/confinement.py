"""Clients may write in the writable roots, so the bridge trusts no program there."""

from hermesbridge import protected
from tools.access import view

protected.writable_folders.add(view.writable_roots)
