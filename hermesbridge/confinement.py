"""No client may write the files that `connect` edits, which tell programs what to run, or the note of rights."""

import os

from hermesbridge import protected
from hermesbridge.auth import standing_rights
from hermesbridge.connect import targets

protected.files.add(targets.editable_files)
protected.files.add(lambda: [os.path.realpath(standing_rights.folder())])
