"""A bridge as `setup --yes` leaves it, with one project and Codex's client."""

from tests.support.bridge import Client


def set_up(bridge, *flags):
    """Give the project's folder. The server is not started."""
    (project := bridge.folder / "project").mkdir(exist_ok=True)
    bridge.env["SHELL"] = "/bin/true"
    bridge.run("setup", project, "--yes", "--connect", "codex", *flags)
    return project


class Codex(Client):
    def __init__(self, bridge):
        super().__init__(bridge, "codex")

    def run(self, line, **more):
        return self.call("exec_command", cmd=line, **{"yield_time_ms": 30_000} | more).json

    def go_on(self, reply, **more):
        return self.call("write_stdin", session_id=reply["session_id"], **{"yield_time_ms": 30_000} | more).json
