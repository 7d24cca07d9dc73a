"""An agent built on the official A2A server, run in the peers' environment. It prints its port."""

import asyncio
import socket

import uvicorn
from a2a.helpers.proto_helpers import new_task_from_user_message, new_text_message, new_text_part
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, AgentInterface
from starlette.applications import Starlette


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        prompt = context.get_user_input()
        if prompt == "greet":
            return await event_queue.enqueue_event(new_text_message("Hello."))
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(event_queue, context.task_id, context.context_id)
        await task.start_work()
        if prompt == "ask":
            return await task.requires_input(task.new_agent_message([new_text_part("Which one?")]))
        if prompt == "fail":
            return await task.failed(task.new_agent_message([new_text_part("Out of ink.")]))
        await task.add_artifact([new_text_part("echo: ")], artifact_id="reply")
        if prompt == "hang":
            await asyncio.Event().wait()
        await task.add_artifact([new_text_part(prompt)], artifact_id="reply", append=True, last_chunk=True)
        return await task.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


listener = socket.create_server(("127.0.0.1", 0))
port = listener.getsockname()[1]
interface = AgentInterface(url=f"http://127.0.0.1:{port}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
card = AgentCard(name="Official", supported_interfaces=[interface], capabilities=AgentCapabilities(streaming=True))
handler = DefaultRequestHandler(agent_executor=Agent(), task_store=InMemoryTaskStore(), agent_card=card)
application = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc")])
print(port, flush=True)
uvicorn.Server(uvicorn.Config(application, log_level="error")).run([listener])
