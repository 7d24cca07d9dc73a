"""The two ways in for a task: a route of the gateway, and a command for workers.

Each first attaches to Hermes and only then starts the turn, so a turn that could not be confined never begins.
"""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from . import agents, overflow, projects, routing, turns
from .terms import CANNOT_ATTACH, KEY, RUNS_ROUTE, WORKER_COMMAND, Terms

_attached: list[bool] = []


def install(ctx: Any) -> None:
    ctx.register_cli_command(WORKER_COMMAND, "Run a worker for Hermes Bridge", lambda _parser: None, _run_worker)
    if turns.may_be_the_gateway():
        turns.wrap(import_module("gateway.platforms.api_server").APIServerAdapter, "_http_route_table", _with_route)


def _attach() -> None:
    """Wrap Hermes's agent and tools. When the plugin loads, they may be only half imported."""
    agents.attach()
    routing.attach()
    overflow.attach()
    _attached.append(True)


def _with_route(stock: Callable[..., list[Any]], adapter: Any) -> list[Any]:
    return [*stock(adapter), *((method, RUNS_ROUTE, partial(_start_run, adapter)) for method in ("GET", "POST"))]


async def _start_run(adapter: Any, request: Any) -> Any:
    """A GET only attaches, which tells `doctor` whether a task could run."""
    web = import_module("aiohttp.web")
    if (refusal := adapter._check_auth(request)) is not None:
        return refusal
    try:
        if not _attached:
            await asyncio.to_thread(_attach)
        if request.method == "GET":
            return web.json_response({})
        terms = Terms(**(await request.json())[KEY])
    except Exception as error:
        problem = {"code": CANNOT_ATTACH, "message": f"{type(error).__name__}: {error!s:.200}"}
        return web.json_response({"error": problem}, status=412)
    with turns.under(terms):
        response = await adapter._handle_runs(request)
    if response.status < 300:
        response.text = json.dumps(json.loads(response.text) | {"entered": projects.can_enter(terms)})
    return response


def _run_worker(_arguments: Namespace) -> None:
    """Do what `hermes -z` does, with the task on standard input, where other users of the machine cannot see it."""
    try:
        order = json.load(sys.stdin.buffer)
        turns.bind_the_process(Terms(**order[KEY]))
        main = import_module("hermes_cli.main")
        main._prepare_agent_startup(Namespace(command=None, oneshot=order["prompt"]))
        _attach()
    except Exception as error:
        sys.exit(f"{CANNOT_ATTACH}: {type(error).__name__}: {error!s:.200}")
    main._run_and_exit_oneshot(order["prompt"], **order["options"])
