"""A scan is asked for by a checkpoint, so these tests share the timeline's fixtures."""

from tests.tools.changes.conftest import begin, client, command, finish, root  # noqa: F401
