"""A command's output for the owner, who may ask from a terminal while only the server has it in memory.

The terminal proves that it is the owner's with a ticket, signed by the data folder's secret key.
"""

import httpx
from django.core import signing
from django.http import HttpRequest, JsonResponse

from hermesbridge.errors import BridgeError
from hermesbridge.lib import program
from hermesbridge.storage import data_folder
from hermesbridge.web.guard import not_found
from tools.commands import kept_output, sessions

ROUTE = "/admin/tools/process/output/"
TICKET_SECONDS = 60
WAIT_SECONDS = 10
NOT_KEPT = f"Its output is gone. The bridge remembers that of its latest {kept_output.MAX_COMMANDS} commands."

_HEADER = "X-Ticket"


def in_this_server(process_id: int) -> str | None:
    """Give the end of its output without taking it from the client, or None if it is no longer in memory."""
    if session := sessions.by_id(process_id):
        return session.child.output.recent()
    return kept_output.of(process_id)


def from_the_server(process_id: int) -> str | None:
    server = data_folder.running_server()
    if server is None:
        return None
    # A command that only looks has not loaded the key.
    key = (data_folder.path() / "secret_key").read_text(encoding="ascii").strip()
    headers = {_HEADER: signing.dumps(process_id, key, salt=ROUTE)}
    try:
        answer = httpx.get(server.url + ROUTE, headers=headers, timeout=WAIT_SECONDS, trust_env=False)
        output: str | None = answer.raise_for_status().json()["output"]
    except httpx.HTTPError as error:
        cause = f"The server did not give the output ({type(error).__name__})."
        raise BridgeError("busy", cause, f"Try again, or run `{program.NAME} doctor`.", status=503) from None
    return output


def view(request: HttpRequest) -> JsonResponse:
    try:
        process_id = signing.loads(request.headers.get(_HEADER, ""), salt=ROUTE, max_age=TICKET_SECONDS)
    except signing.BadSignature:
        return JsonResponse(not_found().as_json(), status=404)
    return JsonResponse({"output": in_this_server(process_id)})
