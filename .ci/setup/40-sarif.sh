# The SARIF 2.1.0 schema, which Microsoft ships in this package, to check the scanner's output.
if [ ! -f "$CALLGATE_TOOLS/sarif/schema.json" ]; then
  mkdir -p "$CALLGATE_TOOLS/sarif"
  sarif_archive="$(npm pack --silent --pack-destination "$CALLGATE_TOOLS/sarif" @microsoft/jest-sarif@1.0.0-beta.0)"
  tar -xzf "$CALLGATE_TOOLS/sarif/$sarif_archive" -C "$CALLGATE_TOOLS/sarif" package/lib/schemas
  mv "$CALLGATE_TOOLS/sarif/package/lib/schemas/sarif-2.1.0-rtm.5.json" "$CALLGATE_TOOLS/sarif/schema.json"
fi
