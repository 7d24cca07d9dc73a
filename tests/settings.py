"""Settings for tests that run in pytest's own process. Nothing in them can reach the developer's real homes."""

import atexit
import gc
import os
import shutil
import tempfile

_scratch = os.path.realpath(tempfile.mkdtemp(prefix="hermesbridge-tests-"))
atexit.register(shutil.rmtree, _scratch, ignore_errors=True)
os.environ["HERMESBRIDGE_HOME"] = os.path.join(_scratch, "data")
os.environ["HERMES_HOME"] = os.path.join(_scratch, "hermes")
os.environ["HOME"] = os.path.join(_scratch, "user")
os.mkdir(os.environ["HOME"])
for _name in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "XDG_CONFIG_HOME", "API_SERVER_KEY", "API_SERVER_HOST"):
    os.environ.pop(_name, None)

from hermesbridge.settings import *  # noqa: E402, F403
from hermesbridge.settings import DATABASES  # noqa: E402

# A file, since the configuration cache has connections of its own. They see only what is committed, so tests of
# cached values need `django_db(transaction=True)`.
DATABASES["default"]["TEST"] = {"NAME": os.path.join(_scratch, "test.sqlite3")}
DATABASES["default"]["OPTIONS"]["init_command"] += "; PRAGMA synchronous=OFF"
os.fsync = lambda _descriptor: None  # No test in this process cuts the power. The bridge's own processes still sync.

# The default would have the collector scan the imported modules again and again.
gc.set_threshold(50_000)
