# OPA for the authorizer's test, and Node 22 for the MCP servers, their conformance suite and the TypeScript example.
if [ ! -x "$CALLGATE_TOOLS/conda/bin/opa" ]; then
  micromamba create --quiet --yes --prefix "$CALLGATE_TOOLS/conda" --channel conda-forge opa=1.17.0 nodejs=22
fi
for name in opa node npm npx; do
  ln -sf "$CALLGATE_TOOLS/conda/bin/$name" "$CALLGATE_TOOLS/bin/$name"
done
