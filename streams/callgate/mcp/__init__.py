"""The MCP proxy, the scanner and the self-check server."""
