"""Real Claude Code, with no login and a scripted model. `make test-clients` installs it."""

import subprocess
from contextlib import closing

from tests.support.client_model import CLIENTS, ClientModel, offline_environment
from tests.support.processes import PATIENCE

CLAUDE = CLIENTS / "claude"


def environment(user_home, model_url):
    return offline_environment(
        user_home,
        ANTHROPIC_BASE_URL=model_url,
        ANTHROPIC_API_KEY="dummy",
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1,
        ENABLE_TOOL_SEARCH="false",
    )


def play(user_home, folder, *steps, flags=()):
    """Have it make these calls, as `ClientModel` takes them, and give that model, which holds the results."""
    assert CLAUDE.exists(), "Claude Code is not installed. Run this with `make test-clients`."
    with closing(ClientModel(steps)) as model:
        done = subprocess.run(
            [CLAUDE, "-p", "Go.", *flags, "--allowedTools", "mcp__hermesbridge"],
            cwd=folder,
            env=environment(user_home, model.url),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=PATIENCE,
        )
    assert (done.returncode, len(model.results)) == (0, len(steps)), done.stdout + done.stderr
    return model
