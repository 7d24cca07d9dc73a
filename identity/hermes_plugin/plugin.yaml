name: hermesbridge
version: "1"
description: One person is one Honcho peer, on every platform and in every kanban worker. A task starts in its project.
# Without a kind, Hermes guesses one from the source, and may not load the plugin.
kind: standalone
provides_hooks:
  - pre_gateway_dispatch
  - pre_llm_call
provides_middleware:
  - tool_request
