"""What a killed server's command left behind does not keep the next server from starting."""

import os
from contextlib import suppress

from hermesbridge.lib import processes
from tools.commands import records
from tools.models import Process


def test_a_very_deep_temporary_folder_does_not_stop_the_start(db, tmp_path):
    nested = [os.path.join(tmp_path, *"d" * depth) for depth in range(1, 1100)]
    for folder in nested:
        os.mkdir(folder)
    Process.objects.create(sandboxed=False, tag=processes.new_tag(), temporary=nested[0])
    try:
        records.end_leftovers()
        assert not os.listdir(tmp_path)
    finally:
        for folder in reversed(nested):  # Pytest could not remove them either.
            with suppress(FileNotFoundError):
                os.rmdir(folder)
    assert Process.objects.get().state == "ended: crash"
