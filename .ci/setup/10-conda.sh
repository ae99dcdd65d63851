# OPA for the authorizer's test, and Node 22 for the MCP servers, their conformance suite and the TypeScript example.
if [ ! -x "$CALLGATE_TOOLS/conda/bin/opa" ]; then
  micromamba create --quiet --yes --prefix "$CALLGATE_TOOLS/conda" --channel conda-forge opa=1.17.0 nodejs=22
fi
for name in opa node npm npx; do
  ln -sf "$CALLGATE_TOOLS/conda/bin/$name" "$CALLGATE_TOOLS/bin/$name"
done

# Go builds the example client and an independent verifier. Debian's is too old for them.
if ! go version 2>/dev/null | grep -Eq 'go1\.(2[6-9]|[3-9][0-9])'; then
  micromamba create --quiet --yes --prefix "$CALLGATE_TOOLS/go" --channel conda-forge go-nocgo=1.26.3
  ln -sf "$CALLGATE_TOOLS/go/bin/go" "$CALLGATE_TOOLS/bin/go"
fi
