"""The core's paths."""

from hermesbridge.auth.oauth import discovery, loader
from hermesbridge.web import mcp
from hermesbridge.web.routes import RoutePolicy, policies

policies.add(
    RoutePolicy("/mcp", through_tunnel=True, needs_token=True, token_in_path=True, application=mcp.application)
)
for _path, _view in {
    discovery.RESOURCE_METADATA: discovery.resource_metadata,
    discovery.SERVER_METADATA: discovery.server_metadata,
    discovery.AUTHORIZE: loader.view("authorize"),
    discovery.REGISTER: loader.view("register"),
    discovery.TOKEN: loader.view("token"),
    discovery.REVOKE: loader.view("revoke"),
}.items():
    policies.add(RoutePolicy(_path, through_tunnel=True, view=_view, is_served=discovery.is_on))
policies.add(RoutePolicy("/health", through_tunnel=True))
policies.add(RoutePolicy("/api/v1/", needs_token=True))
policies.add(RoutePolicy("/admin/"))
policies.add(RoutePolicy("/static/"))
policies.add(RoutePolicy(""))
