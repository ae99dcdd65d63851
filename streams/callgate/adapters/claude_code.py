"""The Claude Agent SDK: `options = attach(run, options)`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import pairwise, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

from callgate.client.base import DEFAULT_SCOPE
from callgate.client.modes import AWAITING
from callgate.client.run import Run
from callgate.client.state_directory import StateDirectory
from callgate.errors import UsageError, needs_extra
from callgate.hooks.claude_code import EVENTS, Hooks, logger, stop

if TYPE_CHECKING:
    from claude_agent_sdk import ClaudeAgentOptions


def attach(
    run: Run, options: "ClaudeAgentOptions | None" = None, *, proxied: Collection[str] = ()
) -> "ClaudeAgentOptions":
    """Options under which every tool call is guarded in `run`.

    Servers that the options start through `callgate proxy` join the run. `proxied` names any others behind a proxy.
    """
    with needs_extra("claude-code"):
        from claude_agent_sdk import ClaudeAgentOptions, HookMatcher

    options = options or ClaudeAgentOptions()
    if "bare" in options.extra_args:
        raise UsageError("Claude Code skips hooks with --bare, so its tools would bypass the guard: leave that out")
    servers: Mapping[str, Any] = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
    started = [name for name, server in servers.items() if _starts_proxy(server)]
    hooks = Hooks({}, [*started, *proxied], defer=True)

    async def callback(event: Any, *_: object) -> Any:
        try:
            return await hooks.handle(AWAITING, run, event)
        except Exception:
            logger.exception("a Claude Code hook failed")
            return stop(event)

    matcher = HookMatcher(hooks=[callback], timeout=run.wait + 60, on_failure="block")
    matchers: dict[Any, list[HookMatcher]] = dict(options.hooks or {})
    matchers |= {name: [*matchers.get(name, ()), matcher] for name in EVENTS}
    joined = {name: _joining(run, servers[name]) for name in started}
    return replace(options, hooks=matchers, mcp_servers={**servers, **joined} if joined else options.mcp_servers)


def _joining(run: Run, server: Mapping[str, Any]) -> Any:
    env, args = {**server.get("env", {}), "CALLGATE_RUN": run.id}, list(server["args"])
    if StateDirectory(run.gate.folder).exists():
        env["CALLGATE_DIR"] = str(run.gate.folder)
    if run.gate.scope != DEFAULT_SCOPE:
        args.insert(args.index("proxy") + 1, f"--scope={run.gate.scope}")
    return {**server, "env": env, "args": args}


def _starts_proxy(server: Mapping[str, Any]) -> bool:
    words = [Path(server.get("command", "")).stem, *server.get("args", ())]
    return ("callgate", "proxy") in pairwise(takewhile("--".__ne__, words))
