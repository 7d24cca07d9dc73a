"""The core's paths."""

from hermesbridge.web import mcp_endpoint
from hermesbridge.web.route_policies import RoutePolicy, policies

policies.add(
    RoutePolicy("/mcp", through_tunnel=True, needs_token=True, token_in_path=True, application=mcp_endpoint.application)
)
policies.add(RoutePolicy("/health", through_tunnel=True))
policies.add(RoutePolicy("/api/v1/", needs_token=True))
policies.add(RoutePolicy("/admin/"))
policies.add(RoutePolicy("/static/"))
policies.add(RoutePolicy(""))
