"""The official A2A client, run in the peers' environment. One JSON command a line in, one JSON answer a line out."""

import asyncio
import json
import sys
from contextlib import aclosing

import httpx
from a2a.client import ClientConfig, create_client
from a2a.types import a2a_pb2
from a2a.utils.errors import A2AError
from google.protobuf.json_format import MessageToDict, ParseDict

REQUESTS = {
    "send_message": a2a_pb2.SendMessageRequest,
    "get_task": a2a_pb2.GetTaskRequest,
    "list_tasks": a2a_pb2.ListTasksRequest,
    "cancel_task": a2a_pb2.CancelTaskRequest,
    "subscribe": a2a_pb2.SubscribeToTaskRequest,
}


async def perform(url, headers, method, params, streaming, until):
    async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=90) as http:
        client = await create_client(url, ClientConfig(streaming=streaming, httpx_client=http))
        answer = getattr(client, method)(ParseDict(params, REQUESTS[method]()))
        if method not in ("send_message", "subscribe"):
            return MessageToDict(await answer)
        events = []
        async with aclosing(answer):
            async for event in answer:
                events.append(MessageToDict(event))
                if until and until in json.dumps(events[-1]):
                    break
        return events


for line in sys.stdin:
    command = json.loads(line)
    try:
        if "strictly" in command:
            result = MessageToDict(ParseDict(command["value"], getattr(a2a_pb2, command["strictly"])()))
        else:
            result = asyncio.run(perform(**command))
    except A2AError as error:
        result = {"raised": type(error).__name__}
    print(json.dumps(result), flush=True)
