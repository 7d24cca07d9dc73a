"""Carrying a task's terms to each agent of its turn, and shutting the ways out that are not tools.

A failure here must stop the turn, so nothing here may use `log.never_failing`.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from . import projects, turns
from .terms import Terms

_OWN_TOOLS = "This model's provider runs its own tools on the machine, so it cannot serve a confined task."
_OFF_WHEN_CONFINED: tuple[tuple[str, str, object], ...] = (
    # These look at Hermes's own folder on the host: for instructions, for git's state, and for a worktree.
    ("tools.delegate_tool", "_resolve_workspace_hint", None),
    ("tools.delegate_tool", "_get_worktree_isolation", False),
    ("agent.coding_context", "coding_system_blocks", ()),
    ("agent.coding_context", "coding_system_prompt_parts", ((), (), ())),
    # Hermes sees no test that the bridge runs, and would go on asking for one.
    ("agent.verification_stop", "verify_on_stop_enabled", False),
)
"""Functions that only some versions have, each with what it gives in a confined turn."""


def attach() -> None:
    agent_class = import_module("run_agent").AIAgent
    turns.wrap(agent_class, "__init__", _make_agent)
    turns.wrap(agent_class, "run_conversation", _run_turn)
    turns.wrap(agent_class, "_spawn_background_review", partial(_unless_confined, None))
    turns.wrap(agent_class, "_run_codex_app_server_turn", _refuse_if_confined)
    hints = import_module("agent.subdirectory_hints").SubdirectoryHintTracker
    turns.wrap(hints, "check_tool_call", partial(_unless_confined, None))
    turns.wrap(import_module("tools.delegate_tool"), "delegate_task", _wait_for_subagents)
    for module, name, instead in _OFF_WHEN_CONFINED:
        turns.wrap_if_there(module, name, partial(_unless_confined, instead))


def _make_agent(stock: Callable[..., None], agent: Any, *args: Any, **options: Any) -> None:
    terms = agent.hermesbridge_terms = turns.current()
    if terms is None:
        return stock(agent, *args, **options)
    prompt = options.get("ephemeral_system_prompt") or ""
    if terms.briefing not in prompt:
        options["ephemeral_system_prompt"] = f"{prompt}\n\n{terms.briefing}".strip()
    if not terms.confined:
        return stock(agent, *args, **options)
    stock(agent, *args, **_confined_options(terms, options))
    if _runs_own_tools(agent.provider, agent.base_url) or agent.api_mode == "codex_app_server":
        raise RuntimeError(_OWN_TOOLS)
    agent._fallback_chain = [
        each for each in agent._fallback_chain if not _runs_own_tools(each.get("provider"), each.get("base_url"))
    ]
    if terms.is_stranger:
        _forget_the_owner(agent)
    return None


def _confined_options(terms: Terms, options: dict[str, Any]) -> dict[str, Any]:
    servers = [f"mcp-{name}" for name in terms.bridge_servers]
    return options | {
        # The files in Hermes's own folder are not the project's. SOUL.md stays, unless Hermes would leave it out.
        "load_soul_identity": options.get("load_soul_identity") or not options.get("skip_context_files"),
        "skip_context_files": True,
        "checkpoints_enabled": False,
        "disabled_toolsets": [*(options.get("disabled_toolsets") or ()), *servers] or None,
    }


def _runs_own_tools(provider: object, address: object) -> bool:
    return str(provider).lower().endswith("-acp") or str(address).lower().startswith("acp")


def _forget_the_owner(agent: Any) -> None:
    """Take away the owner's notes, and any memory that cannot tell one person from another."""
    for name in ("_memory_store", "_memory_enabled", "_user_profile_enabled"):
        getattr(agent, name)  # Setting a field that Hermes no longer reads would fail silently.
        setattr(agent, name, None)
    if agent._memory_manager and any(each.name != "honcho" for each in agent._memory_manager.providers):
        agent._memory_manager = None


def _run_turn(stock: Callable[..., Any], agent: Any, *args: Any, **options: Any) -> Any:
    # The turn's thread, and on 0.19 a subagent's, does not inherit the terms.
    terms = getattr(agent, "hermesbridge_terms", None) or turns.current()
    if terms is None:
        return stock(agent, *args, **options)
    with turns.under(terms):
        if terms.is_stranger and options.get("conversation_history"):
            # Hermes would reuse the session's stored prompt, which may be from a turn that had the notes.
            agent._cached_system_prompt = agent._build_system_prompt(None)
        if terms.confined or getattr(agent, "_delegate_depth", 0):
            return stock(agent, *args, **options)
        options["task_id"] = options.get("task_id") or agent.session_id
        with projects.entered(terms, options["task_id"]):
            return stock(agent, *args, **options)


def _wait_for_subagents(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    """One in the background would outlive its task, and its end would wake a turn that nothing confines."""
    if turns.confined():
        options["background"] = False
    return stock(*args, **options)


def _unless_confined(instead: object, stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    return instead if turns.confined() else stock(*args, **options)


def _refuse_if_confined(stock: Callable[..., Any], *args: Any, **options: Any) -> Any:
    if turns.confined():
        raise RuntimeError(_OWN_TOOLS)
    return stock(*args, **options)
