"""The `a2a` backend: a turn is a task of an A2A agent, which is the plugin in Hermes 0.20 and later."""
