"""`stdio`: MCP on stdin and stdout, passed on to the server. It loads neither Django nor the MCP SDK."""
