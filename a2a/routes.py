"""The paths of the A2A server."""

from a2a import wire
from a2a.serving import agent_card, endpoint
from hermesbridge.web.route_policies import RoutePolicy, policies

policies.add(
    RoutePolicy("/a2a/rpc", through_tunnel=True, needs_token=True, token_in_path=True, application=endpoint.application)
)
policies.add(RoutePolicy(wire.CARD_PATH, through_tunnel=True, token_in_path=True, view=agent_card.view))
