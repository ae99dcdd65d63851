# sqlglot with its compiled parser, in a folder of its own, to check that SQL gets the same answers with it.
sqlglot_version=$(sed -n 's/^sqlglot==//p' requirements/dev.txt)
if [ ! -d "$CALLGATE_TOOLS/sqlglotc/sqlglotc-$sqlglot_version.dist-info" ]; then
  rm -rf "$CALLGATE_TOOLS/sqlglotc"
  .venv/bin/uv pip install --quiet --python .venv/bin/python --target "$CALLGATE_TOOLS/sqlglotc" \
    "sqlglot==$sqlglot_version" "sqlglotc==$sqlglot_version"
fi
