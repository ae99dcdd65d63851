"""Attaches the guard to agent frameworks.

`langchain`, `pydantic_ai`, `openai_agents`, `crewai` and `claude_code` are public, and each imports only its own
framework. An adapter puts the guard between the framework's validation of arguments and the tool's body, so that the
tool gets the values that were decided. It refuses a tool that it cannot guard, unless `unsafe_allow` names it.

`framework_call` takes one call through the guard, and `bypasses` words the refusals. `request_check` catches unguarded
tools in the requests to a model, whose formats `offered_tools` reads.
"""
