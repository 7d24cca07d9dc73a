"""An undo needs a change, so these tests share the timeline's fixtures."""

from tests.tools.changes.conftest import begin, client, command, finish, limit, other, patch, root  # noqa: F401
