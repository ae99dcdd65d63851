"""`callgate hook`: one event of Claude Code, in a process of its own."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from callgate.client.credentials import write_secret
from callgate.client.modes import BLOCKING
from callgate.errors import CallError, CallgateError
from callgate.hooks.claude_code import BEFORE, EVENTS, HookEvent, HookOutput, Hooks, stop
from callgate.log.protocol import run_now
from callgate.mcp.host import process
from callgate.mcp.host.run import ClientRun, SharedRun, record_of
from callgate.mcp.host.setup import NoPolicy, Setup, open_setup
from callgate.records.payload import MAX_DEPTH, loads

_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def read_event(raw: bytes) -> HookEvent:
    """An event that is too deep for Python is cut at a depth that the gate still refuses, so it gets its answer."""
    try:
        event: HookEvent = loads(raw)
    except RecursionError:
        kept, depth, start = [], 0, 0
        for token in _STRING_OR_BRACKET.finditer(raw):
            if token[1] and (depth := depth + 1) == 2 * MAX_DEPTH:
                kept.append(raw[start : token.start()])
            elif token[2] and (depth := depth - 1) == 2 * MAX_DEPTH - 1:
                start = token.end()
        event = loads(b"null".join([*kept, raw[start:]]))
    return event


@dataclass
class _ClaimFiles:
    """A `ClaimStore` with a file for each claim, since each event has a process of its own."""

    setup: Setup

    def __setitem__(self, id: str, claim: bytes) -> None:
        write_secret(self._file(id), claim, overwrite=True)

    def pop(self, id: str, default: None) -> bytes | None:
        try:
            claim = self._file(id).read_bytes()
            self._file(id).unlink()
        except FileNotFoundError:
            return default
        return claim

    def _file(self, id: str) -> Path:
        return record_of(self.setup.folder, self.setup.gate.scope, f"claim-{id}")


@dataclass
class HookCommand:
    """The options of `callgate hook`, and the answer to an event under them."""

    policy: Path | None
    credentials: Path | None
    scope: str
    principal: str | None
    run: str
    purpose: str
    proxied: Collection[str]
    wait: float
    defer: bool

    def answer(self, event: HookEvent) -> HookOutput:
        """Whatever goes wrong stops the call. The cause goes to the user, in a field that the model does not see."""
        try:
            # This runs on every call, so an edit that the agent itself made would count from its very next one.
            setup = open_setup(self.policy, self.credentials, self.scope, takes_edits=False)
            with setup.gate:
                return self._answer(setup, event)
        except CallError as error:
            return stop(event, error)
        except Exception as error:
            advice = ": write one, and name it with --policy" if isinstance(error, NoPolicy) else ""
            cause = str(error) if isinstance(error, CallgateError | OSError) else repr(error)
            return stop(event) | {"systemMessage": f"callgate: {cause}{advice}"}

    def _answer(self, setup: Setup, event: HookEvent) -> HookOutput:
        principal, name = setup.principal(self.principal), event["hook_event_name"]
        shared: ClientRun
        if self.run:
            shared = ClientRun(setup, principal, self.run, self.purpose)
        else:
            # A conversation that is resumed in a new process still holds what it read, so it keeps its run.
            keys = [f"conversation-{event['session_id']}", process.identity(process.client())]
            shared = SharedRun(setup, principal, keys, self.purpose)
            if name == "SessionEnd" and event.get("reason") == "clear":
                try:
                    shared.end()
                finally:  # the conversation is empty now, so its successor starts afresh whatever is still held
                    shared.forget()
        if name not in EVENTS:
            return {}
        run = shared.join() if name == BEFORE else shared.known()
        run.wait = self.wait
        headless = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "").startswith("sdk-")
        return run_now(Hooks(_ClaimFiles(setup), self.proxied, self.defer and headless).handle(BLOCKING, run, event))
