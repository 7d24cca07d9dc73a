"""All that is the A2A protocol: its wire format, the bridge as a server, and the bridge as a client of Hermes."""
