"""Real Gemini CLI, with no login and a scripted model. `make test-clients` installs it."""

import json
import subprocess
from contextlib import closing

from tests.support.client_model import CLIENTS, ClientModel, offline_environment
from tests.support.processes import PATIENCE

GEMINI = CLIENTS / "gemini"


def set_up(user_home):
    """Write the settings of a user who has chosen to sign in with a key."""
    (user_home / ".gemini").mkdir(parents=True)
    settings = {"security": {"auth": {"selectedType": "gemini-api-key"}}, "privacy": {"usageStatisticsEnabled": False}}
    (user_home / ".gemini" / "settings.json").write_text(json.dumps(settings), encoding="utf-8")


def play(user_home, folder, *steps):
    """Have it make these calls, as `ClientModel` takes them, and give that model, which holds the results."""
    assert GEMINI.exists(), "Gemini CLI is not installed. Run this with `make test-clients`."
    with closing(ClientModel(steps)) as model:
        variables = {
            "GEMINI_API_KEY": "dummy",
            "GOOGLE_GEMINI_BASE_URL": model.url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }
        done = subprocess.run(
            [GEMINI, "--model", "gemini-2.5-flash", "--approval-mode", "yolo", "--prompt", "Go."],
            cwd=folder,
            env=offline_environment(user_home, **variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )
    assert (done.returncode, len(model.results)) == (0, len(steps)), done.stdout + done.stderr
    return model
