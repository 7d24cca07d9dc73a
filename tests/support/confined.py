"""An owner who has run `setup --yes` with real Hermes, and the tasks that their clients send."""

import json
import subprocess

from tests.support.bridge import Client
from tests.support.delegating import Delegate
from tests.support.files import put
from tests.support.model import say, script

GIT = ["git", "-c", "user.name=Owner", "-c", "user.email=owner@example.com"]


class Sender(Delegate):
    """A client that exists already."""

    def __init__(self, bridge, name, model):
        Client.__init__(self, bridge, name)
        self.model = model

    def play(self, *steps, **arguments):
        """Run a script to its end. Give the task, and what the model was told by each tool."""
        prompt = script(*steps, say("Done."))
        task = self.ask(prompt, **arguments)
        assert task["state"] == "completed", task
        return task, self.told(prompt, len(steps))

    def told(self, prompt, count):
        return [as_json(text) for text in self.model.wait_for(prompt[:8], count).results]

    def asked(self, task_id, besides=None):
        """Wait until the task shows a request."""
        shown = self.until(task_id, lambda task: task.get("approval", {}).get("approval_id", besides) != besides)
        return shown["approval"]


def as_json(text):
    """Hermes may put words of its own around a tool's result."""
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0] if "{" in text else {"error": text}


def make_repository(folder, **files):
    for name, text in files.items():
        put(folder / name, text)
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-q", "--allow-empty", "-m", "Begin"]):
        subprocess.run([*GIT, *words], cwd=folder, check=True)
    return folder


def set_up(bridge, hermes, folder, *flags):
    """Give the machine Codex's folder and a `hermes` command, and run `setup`."""
    (bridge.folder / "user" / ".codex").mkdir(exist_ok=True)
    put(bridge.folder / "user" / ".gitconfig", "[user]\nname = Owner\nemail = owner@example.com\n")
    bridge.configure(hermes_bin=str(hermes.binary))
    return bridge.run("setup", folder, "--yes", "--connect", "hermes", "--connect", "codex", *flags).stdout
