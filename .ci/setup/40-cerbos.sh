# The Cerbos server, for the authorizer's tests. Its makers ship the binary in an npm package.
if [ ! -x "$CALLGATE_TOOLS/bin/cerbos" ]; then
  cerbos_package="cerbos-$(node --print 'process.platform + "-" + process.arch')"
  npm install --silent --no-audit --no-fund --ignore-scripts --prefix "$CALLGATE_TOOLS/cerbos" "@cerbos/$cerbos_package@0.55.0"
  cerbos_binary="$CALLGATE_TOOLS/cerbos/node_modules/@cerbos/$cerbos_package/$cerbos_package"
  chmod +x "$cerbos_binary"
  ln -sf "$cerbos_binary" "$CALLGATE_TOOLS/bin/cerbos"
fi
