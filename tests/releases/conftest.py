import pytest

from tests.releases.recording import RELEASES, Recording
from tests.support.bridge import Bridge


@pytest.fixture(params=[file.parent.name for file in sorted(RELEASES.glob("*/names.txt"))])
def version(request):
    """Each release that `make release` has recorded."""
    return request.param


@pytest.fixture
def recording(version, tmp_path):
    recording = Recording(version, Bridge(tmp_path))
    recording.restore_files()
    yield recording
    recording.bridge.close()
