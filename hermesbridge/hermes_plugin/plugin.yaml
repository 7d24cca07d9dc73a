name: hermesbridge
version: "1"
description: One person is one Honcho peer, on every platform and in every kanban worker. A task works within its caller's grant.
# Without a kind, Hermes guesses one from the source, and may not load the plugin.
kind: standalone
provides_hooks:
  - pre_gateway_dispatch
provides_middleware:
  - tool_request
