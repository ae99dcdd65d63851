"""Guards a coding agent that runs its tools itself, through the hooks that it calls before and after each one.

Whatever goes wrong before a tool keeps it from running, and whatever goes wrong after it keeps its result from the
model. `claude_code.py` answers Claude Code's events, and `command.py` runs it as `callgate hook`.
"""
