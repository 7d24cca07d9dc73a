"""The HTTP side: the server, the guard in front of every route, and the MCP endpoint."""
