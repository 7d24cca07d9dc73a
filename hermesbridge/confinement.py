"""The files that `connect` edits tell other programs what to run, so no client may write them."""

from hermesbridge import protected
from hermesbridge.connect import targets

protected.files.add(targets.editable_files)
