"""The capgate server, and its command-line and MCP clients."""
