# The reference MCP servers and the conformance suite, which the proxy's tests run.
if [ ! -f "$CALLGATE_TOOLS/mcp/installed-1" ]; then
  mkdir -p "$CALLGATE_TOOLS/mcp"
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$CALLGATE_TOOLS/mcp" \
    @modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31 \
    @modelcontextprotocol/conformance@0.2.0-alpha.12
  touch "$CALLGATE_TOOLS/mcp/installed-1"
fi
