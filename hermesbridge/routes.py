"""The core's paths."""

from hermesbridge.auth.oauth import discovery, loading
from hermesbridge.web import mcp_endpoint
from hermesbridge.web.route_policies import RoutePolicy, policies

policies.add(
    RoutePolicy("/mcp", through_tunnel=True, needs_token=True, token_in_path=True, application=mcp_endpoint.application)
)
for _path, _view in {
    discovery.RESOURCE_METADATA: discovery.resource_metadata,
    discovery.SERVER_METADATA: discovery.server_metadata,
    discovery.AUTHORIZE: loading.view("authorize"),
    discovery.REGISTER: loading.view("register"),
    discovery.TOKEN: loading.view("token"),
    discovery.REVOKE: loading.view("revoke"),
}.items():
    policies.add(RoutePolicy(_path, through_tunnel=True, view=_view, is_served=discovery.is_on))
policies.add(RoutePolicy("/health", through_tunnel=True))
policies.add(RoutePolicy("/api/v1/", needs_token=True))
policies.add(RoutePolicy("/admin/"))
policies.add(RoutePolicy("/static/"))
policies.add(RoutePolicy(""))
