"""The owner's commands, run in pytest's own process in throwaway homes: far quicker than a process for each."""

import io

from django.core.management import call_command

from hermesbridge import config, doctor, hooks
from hermesbridge.storage import database
from tests.support.files import put


class Owner:
    write = staticmethod(put)

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.user, self.home, self.hermes = folder / "user", folder / "data", folder / "hermes"
        self.user.mkdir()
        self.hermes.mkdir()
        for name, value in (("HOME", self.user), ("HERMESBRIDGE_HOME", self.home), ("HERMES_HOME", self.hermes)):
            monkeypatch.setenv(name, str(value))
        put(folder / "stand-in/hermes", "#!/bin/sh\n").chmod(0o755)  # So that no real one is found or needed.
        monkeypatch.setenv("PATH", str(folder / "stand-in"), prepend=":")
        database.prepare()

    def run(self, *arguments):
        """What the command printed. A mistake raises BridgeError."""
        call_command(*map(str, arguments), stdout=(out := io.StringIO()))
        return out.getvalue()

    def install_hermes(self, version):
        """The files of that version as its install script leaves them, with a command that does nothing."""
        code = self.hermes / "hermes-agent"
        put(code / "install-stamp.json", {"baseVersion": version})
        put(code / "plugins" / "__init__.py", "")
        put(command := self.user / ".local/bin/hermes", f'#!/bin/sh\n: "{code}/.hermes/bin/hermes"\n').chmod(0o755)
        config.change({"hermes_bin": str(command)})
        return code

    def doctor(self, *names):
        """The findings of these checks, by name. No other check runs, so none calls Hermes's usual ports."""
        assert set(names) <= {check.name for check in hooks.checks}
        found = doctor.examine_named(names)
        assert all(finding.fix for finding in found if finding.status != "ok")
        return {finding.name: finding for finding in found}

    def status(self, name):
        """Of one finding, such as `rg` or `honcho:default`."""
        return self.doctor(name.partition(":")[0])[name].status

    def files(self):
        """Everything outside the data folder: each path's mode and bytes."""
        paths = [*self.user.rglob("*"), *self.hermes.rglob("*")]
        return {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}
