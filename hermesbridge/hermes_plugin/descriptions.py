"""What the model of a confined turn is told of its tools. This is for looks: `routing` decides what runs."""

import json
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from . import turns
from .terms import Terms

_PROCESS = (
    "Follow a command that terminal started with background=true. poll gives its state and new output, log the end "
    "of all its output, and wait blocks until it ends. write types data, submit adds Enter, and close ends its "
    "input. kill ends it, and list shows all of this task's."
)
_DESCRIPTIONS = {
    "terminal": (
        "Run a bash command line in the project, with the rights that the owner gave this task. Each call is a new "
        "shell: cd and export do not last, so use workdir or chain with &&. It may be sandboxed, with a private home "
        "and /tmp, and it may wait for the owner, as for a new host or git push. Give a server background=true, "
        "not &. Nothing tells you when that ends, and it is ended with this task. Prefer the file tools to cat, grep "
        "and sed."
    ),
    "process": _PROCESS,
    "process_manage": _PROCESS,
    "execute_code": (
        "Run a Python script in the project, as terminal would, and give what it prints. Each call starts afresh. "
        "It cannot import hermes_tools or call your other tools."
    ),
    "read_file": (
        "Read a file or list a folder, in the approved folders or among the attachments. Lines come as NUMBER|TEXT. "
        "Also reads PDF, Office files and notebooks. For a picture, use vision_analyze."
    ),
    "write_file": "Write a whole text file in the approved folders, replacing any that is there. It makes folders.",
    "patch": (
        "Edit files in the approved folders. The text to replace, or a patch's context, must match exactly, "
        "whitespace included, and only once unless replace_all is set. Gives a diff. No syntax check is run."
    ),
    "search_files": (
        "Search the approved folders: by regular expression within one line (target=content), or by a glob of file "
        "names (target=files). Files in .gitignore are left out. It gives at most 500 results, in no set order."
    ),
}
_WITHOUT_EFFECT = (
    *("notify", "notify_on_complete", "watch_patterns", "heartbeat", "persist_on_release"),
    *("cross_profile", "order", "reset"),
)
_LISTED = re.compile(r"^- ([\w-]+)\b.*\n?", re.MULTILINE)
_RIGHTS = {
    "network": {"type": "boolean", "description": "Ask the owner for the whole network, for this command."},
    "secrets": {"type": "boolean", "description": "Ask the owner for protected files, such as .env."},
    "folders": {"type": "array", "items": {"type": "string"}, "description": "Ask for these too. PATH:ro only reads."},
    "no_sandbox": {"type": "boolean", "description": "Ask the owner to run it unconfined, as for docker."},
}


def toolset_of(name: str) -> str:
    return import_module("tools.registry").registry.get_toolset_for_tool(name) or ""


def correct(stock: Callable[..., Any], request: dict[str, Any], **context: Any) -> Any:
    terms = turns.confined()
    if terms and request.get("tools"):
        request = request | {"tools": [shown for tool in request["tools"] if (shown := _corrected(terms, tool))]}
    return stock(request, **context)


def corrected_listing(terms: Terms, result: Any) -> Any:
    """Correct what Hermes answers about the tools that it shows only on request."""
    try:
        listing = json.loads(result)
        tools = {name: tool for name, tool in listing["tools"].items() if terms.offers(name, toolset_of(name))}
    except (ValueError, LookupError, TypeError, AttributeError):
        return result
    for name in tools.keys() & _DESCRIPTIONS.keys():
        tools[name]["description"] = _DESCRIPTIONS[name]
    return json.dumps(listing | {"tools": tools}, ensure_ascii=False)


def _if_offered(terms: Terms, line: re.Match[str]) -> str:
    toolset = toolset_of(line[1])
    if toolset and not terms.offers(line[1], toolset):
        return ""
    return line[0]


def _corrected(terms: Terms, tool: dict[str, Any]) -> dict[str, Any] | None:
    """Take a tool in the form of any of the providers, and change a copy: all sessions share the original."""
    if "function" in tool:
        function = _corrected(terms, tool["function"])
        return function and tool | {"function": function}
    name = str(tool.get("name"))
    if name.startswith("mcp__") and not toolset_of(name):  # Anthropic's sign-in wants this before every name.
        name = name.removeprefix("mcp__")
    if not terms.offers(name, toolset_of(name)):
        return None
    if name == "tool_search":
        return tool | {"description": _LISTED.sub(lambda line: _if_offered(terms, line), tool["description"])}
    if name not in _DESCRIPTIONS:
        return tool
    key = "input_schema" if "input_schema" in tool else "parameters"
    properties = dict(tool[key]["properties"])
    for argument in properties.keys() & _WITHOUT_EFFECT:
        properties[argument] = properties[argument] | {"description": "It has no effect here."}
    if name == "terminal":
        properties |= _RIGHTS
    return tool | {"description": _DESCRIPTIONS[name], key: tool[key] | {"properties": properties}}
