# CrewAI needs older mcp, openai and pydantic than the other frameworks, so it has an environment of its own.
crewai_uv=$(command -v uv || echo .venv/bin/uv)
if [ ! -x "$CALLGATE_TOOLS/crewai/bin/python" ]; then
  "$crewai_uv" venv --quiet --python 3.11 "$CALLGATE_TOOLS/crewai"
fi
"$crewai_uv" pip sync --quiet --compile-bytecode --python "$CALLGATE_TOOLS/crewai/bin/python" requirements/crewai.txt
