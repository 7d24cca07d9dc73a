"""What the bridge and the plugin agree on about a task's turn. The bridge imports this too."""

from dataclasses import dataclass, field

RUNS_ROUTE = "/hermesbridge/v1/runs"
"""The plugin adds this to Hermes's gateway. A Hermes without the plugin has no such route, and so runs no turn."""
WORKER_COMMAND = "hermesbridge-worker"
TOOL_ROUTE = "/hermes/tool"
"""The bridge answers here for each tool that a confined turn calls."""
CANNOT_ATTACH = "plugin_cannot_attach"
KEY = "hermesbridge"
"""The terms lie under this key in a run's body."""

ROUTED = frozenset(
    {"terminal", "process", "process_manage", "execute_code", "read_file", "write_file", "patch", "search_files"}
)
"""The bridge does the work of these tools."""
KEPT = frozenset(
    {
        *("delegate_task", "todo", "todo_list", "clarify", "skills_list", "skill_view", "vision_analyze"),
        *("web_search", "web_extract", "tool_search", "tool_describe", "tool_call"),
    }
)
"""Hermes runs these itself, unasked."""
RECALLING = frozenset({"honcho_profile", "honcho_search", "honcho_context", "honcho_reasoning"})
"""So it does these, as long as they only read about the task's own peer."""


def is_cron(name: str) -> bool:
    return name.lower() in ("cron", "cronjob", "cronjob_manage")


def failure(tool: str, message: str) -> dict[str, object]:
    """Give a tool's result for a call that failed. Hermes judges its terminal by the exit code alone."""
    return {"output": "", "exit_code": -1, "error": message} if tool == "terminal" else {"error": message}


@dataclass(frozen=True)
class Terms:
    token: str
    port: int
    server_file: str
    """This has the bridge's port after a restart. A Hermes in a container cannot read it."""
    confined: bool = True
    is_stranger: bool = False
    has_files: bool = True
    folder: str = ""
    briefing: str = ""
    """For the system prompt of each of the turn's agents."""
    peer: str = ""
    allowed: list[str] = field(default_factory=list)
    """The further tools and toolsets that it may use unasked."""
    bridge_servers: list[str] = field(default_factory=list)
    """The names under which Hermes has the bridge as an MCP server."""
    overflow_files: list[str] = field(default_factory=list)
    """The plugin adds each file in which Hermes has put the rest of a long result of this turn."""

    def bridge_tool(self, name: str, toolset: str) -> str:
        """If a tool came through Hermes's own connection to the bridge, give the bridge's name for it."""
        if toolset.removeprefix("mcp-") not in self.bridge_servers:
            return ""
        return name.rpartition("__")[2]

    def offers(self, name: str, toolset: str) -> bool:
        """Say whether the model of a confined turn is shown a tool."""
        if name in ROUTED:
            reads_overflow = name == "read_file" and bool(self.overflow_files)
            return self.has_files or reads_overflow
        if not self.is_stranger:
            return True
        if name in KEPT or name in RECALLING:
            return True
        return name in self.allowed or toolset in self.allowed
