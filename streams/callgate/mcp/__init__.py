"""The MCP proxy, the scanner of clients' configurations (`scan`) and the self-check server (`selfcheck`).

The proxy stands between a client and a server. It puts every tool call through the guard and filters every list of
tools. All other messages pass byte for byte, and one that cannot be read strictly is not passed on.

`stdio` and `http` face the client, and `upstream` faces the server. Between them, `router` gives calls to `calls`,
whose results `outcomes` records, and lists of tools to `catalog`. `jsonrpc` reads the messages. `host` finds the
deployment and the run that the proxies and hooks of one client share.
"""
