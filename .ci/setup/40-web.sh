# A browser for the console's tests, and schemathesis, apart because it needs an older jsonschema-rs than callgate.
if [ ! -x /usr/bin/chromium ]; then
  as_root=$([ "$(id -u)" = 0 ] || echo sudo)
  $as_root apt-get update -qq
  $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium
fi
if [ ! -x "$CALLGATE_TOOLS/schemathesis/bin/schemathesis" ]; then
  .venv/bin/uv venv --quiet --clear --python .venv/bin/python "$CALLGATE_TOOLS/schemathesis"
  .venv/bin/uv pip install --quiet --python "$CALLGATE_TOOLS/schemathesis/bin/python" schemathesis==4.32.5
fi
ln -sf "$CALLGATE_TOOLS/schemathesis/bin/schemathesis" "$CALLGATE_TOOLS/bin/schemathesis"
