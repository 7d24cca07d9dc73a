"""A Hermes plugin with two chat platforms, `forum` and `pager`, for the real gateway to take messages from.

It runs inside Hermes. A POST to a platform's port is a message from a user, and is answered with Hermes's reply.
"""

import asyncio
import os
import uuid

from aiohttp import web
from gateway.config import Platform
from gateway.platforms.base import BasePlatformAdapter, MessageEvent, SendResult


class Adapter(BasePlatformAdapter):
    async def connect(self, *, is_reconnect=False):
        self.waiting = {}
        app = web.Application()
        app.router.add_post("/", self.receive)
        self.runner = web.AppRunner(app)
        await self.runner.setup()
        await web.TCPSite(self.runner, "127.0.0.1", int(os.environ[f"{self.platform.value.upper()}_PORT"])).start()
        self._mark_connected()
        return True

    async def receive(self, request):
        message, chat = await request.json(), uuid.uuid4().hex
        reply = self.waiting[chat] = asyncio.get_running_loop().create_future()
        source = self.build_source(chat, user_id=message["user"], user_name=message["name"])
        await self.handle_message(MessageEvent(text=message["text"], source=source, message_id=chat))
        return web.Response(text=await reply)

    async def send(self, chat_id, content, reply_to=None, metadata=None):
        if reply_to and (reply := self.waiting.pop(chat_id, None)):
            reply.set_result(content)
        return SendResult(success=True, message_id=uuid.uuid4().hex)

    async def disconnect(self):
        await self.runner.cleanup()

    async def get_chat_info(self, chat_id):
        return {"name": chat_id, "type": "dm"}


def register(ctx):
    for name in ("forum", "pager"):
        ctx.register_platform(name, name, lambda config, name=name: Adapter(config, Platform(name)), lambda: True)
