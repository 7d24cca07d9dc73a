"""OAuth for MCP. Only `toolkit/` imports django-oauth-toolkit, and it is loaded when an app first needs it."""
