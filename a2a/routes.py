"""The paths of the A2A server, and the one for a task's tools."""

from a2a.protocol import wire
from a2a.protocol.server import agent_card, endpoint
from a2a.task_tools import endpoint as tool_endpoint
from hermesbridge.hermes_plugin.terms import TOOL_ROUTE
from hermesbridge.web.routes import RoutePolicy, policies

policies.add(
    RoutePolicy("/a2a/rpc", through_tunnel=True, needs_token=True, token_in_path=True, application=endpoint.application)
)
policies.add(RoutePolicy(wire.CARD_PATH, through_tunnel=True, token_in_path=True, view=agent_card.view))
# It takes only a task's token, which opens nothing else.
policies.add(RoutePolicy(TOOL_ROUTE, application=tool_endpoint.application))
