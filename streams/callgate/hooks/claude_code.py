"""Answers Claude Code's hook events.

Claude Code runs each tool itself. So the event before the tool claims the call and stores the claim, and the event
after it, perhaps in another process, reports the outcome. The event at the end of a batch settles the calls that were
never reported, and stops the turn if a withheld result could not be replaced.
"""

import json
import logging
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Protocol

import msgspec

from callgate.client.guard import Guard
from callgate.client.modes import WaitMode
from callgate.client.results import as_json
from callgate.client.run import Run
from callgate.errors import ApprovalPending, CallError, MayHaveRun, Unavailable
from callgate.records.payload import MAX_DEPTH, dumps, loads

HookEvent = Mapping[str, Any]
HookOutput = dict[str, Any]

BEFORE, AFTER, FAILURE, BATCH = EVENTS = "PreToolUse", "PostToolUse", "PostToolUseFailure", "PostToolBatch"

# The fields that the user's own answer adds to an input after it was decided.
_ANSWERS = {"AskUserQuestion": ("answers", "annotations")}
_DENIED = ("Claude requested permissions", "The user doesn't want to", "Permission for this ", "Permission to use ")
_WITHHELD = " withheld"
_UNCHECKED = "callgate stopped the turn: a result that must be withheld could not be replaced"
_TAGS = ("type", "mode", "status")

logger = logging.getLogger("callgate")


class _StoredClaim(msgspec.Struct):
    """A claim as one hook's process leaves it for a later one. It is enough to report the call, but runs nothing."""

    run: str
    call: str
    nonce: bytes
    input: str  # a digest, as the arguments may be private
    began: float


class ClaimStore(Protocol):
    """Keeps each claim until its result comes, under Claude Code's `tool_use_id`."""

    def __setitem__(self, id: str, claim: bytes, /) -> None: ...

    def pop(self, id: str, default: None, /) -> bytes | None: ...


@dataclass
class Hooks:
    claims: ClaimStore
    proxied: Collection[str] = ()  # the MCP servers behind `callgate proxy`, which decides their calls
    defer: bool = False  # an interactive program ignores a deferral and runs the tool, so there it must be off

    async def handle(self, mode: WaitMode, run: Run, event: HookEvent) -> HookOutput:
        """Answer one event. An empty answer leaves the call to Claude Code's own permissions."""
        name = event["hook_event_name"]
        if name == BATCH:
            unchecked = [await self._close(mode, run, call) for call in event["tool_calls"]]
            return {"continue": False, "stopReason": _UNCHECKED} if any(unchecked) else {}
        if name in EVENTS and not self._is_proxied(event):
            try:
                return await (self._before if name == BEFORE else self._after)(mode, run, event)
            except Exception as error:
                if name != BEFORE:
                    self.claims[event["tool_use_id"] + _WITHHELD] = b"1"
                if not isinstance(error, CallError):
                    raise
                if self.defer and isinstance(error, ApprovalPending):
                    return _specific(BEFORE, permissionDecision="defer")
                return stop(event, error)
        return {}

    def _is_proxied(self, event: HookEvent) -> bool:
        return (event.get("mcp_server") or {}).get("name") in self.proxied

    async def _before(self, mode: WaitMode, run: Run, event: HookEvent) -> HookOutput:
        arguments = _sorted_json(event["tool_input"])
        guard, claim = await run.admit(mode, event["tool_name"], arguments, event["tool_use_id"])
        stored = _StoredClaim(run.id, claim.call, claim.nonce, _digest(event), time.time())
        try:
            self.claims[event["tool_use_id"]] = msgspec.json.encode(stored)
        except OSError:
            guard.withdraw(claim)
            raise
        guard.start(claim)
        return {}

    async def _after(self, mode: WaitMode, run: Run, event: HookEvent) -> HookOutput:
        claim = self._take(event)
        guard = _guard(run, claim.run if claim else run.id)
        if claim is None or claim.input != _digest(event):
            # Hooks run side by side, and another may have rewritten the input after it was decided.
            why = "ran with another input than was decided" if claim else "ran without a grant"
            if claim:
                await guard.resume(claim.call, claim.nonce).unknown(mode)
            await guard.refuse(mode, event["tool_name"], why, as_json(event["tool_input"]))
            raise MayHaveRun
        elapsed = event["duration_ms"] / 1000 if "duration_ms" in event else max(time.time() - claim.began, 0)
        started = guard.resume(claim.call, claim.nonce, elapsed)
        if event["hook_event_name"] == AFTER:
            masked = await started.report(mode, "succeeded", as_json(event["tool_response"]))
            return {} if masked is None else _specific(AFTER, updatedToolOutput=loads(masked))
        if event.get("is_interrupt"):
            await started.unknown(mode)
        elif await started.report(mode, "failed", dumps({"message": event["error"]})):
            raise MayHaveRun
        return {}

    async def _close(self, mode: WaitMode, run: Run, call: HookEvent) -> bool:
        """End a call that is still open at the end of its batch. True if the model is about to read a withheld result.

        That can happen because no hook can replace the text of an error.
        """
        if self.claims.pop(call["tool_use_id"] + _WITHHELD, None):
            return MayHaveRun.text not in str(call.get("tool_response"))
        if claim := self._take(call):  # Claude Code never reported the call
            started = _guard(run, claim.run).resume(claim.call, claim.nonce)
            denied = str(call.get("tool_response")).startswith(_DENIED)
            with suppress(CallError):  # the gate's own deadline then makes it unknown
                await (started.not_started(mode) if denied else started.unknown(mode))
        return False

    def _take(self, event: HookEvent) -> _StoredClaim | None:
        stored = self.claims.pop(event["tool_use_id"], None)
        return msgspec.json.decode(stored, type=_StoredClaim) if stored else None


def _guard(run: Run, run_id: str) -> Guard:
    """A guard that does not rejoin the run, because a result is worth recording even after its run has ended."""
    return Guard(run.gate.connection, run.signer, run.gate.scope, run_id)


def _digest(event: HookEvent) -> str:
    added = _ANSWERS.get(event["tool_name"], ())
    decided = {key: value for key, value in event["tool_input"].items() if key not in added}
    return sha256(_sorted_json([event["tool_name"], decided])).hexdigest()


def _sorted_json(value: Any) -> bytes:
    """The same bytes in whatever order the keys came. A lone surrogate is written as its escape."""
    text = json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    return text.encode(errors="backslashreplace")


def _specific(name: str, **fields: Any) -> HookOutput:
    return {"hookSpecificOutput": {"hookEventName": name, **fields}}


def stop(event: HookEvent, error: CallError | None = None) -> HookOutput:
    """The answer that keeps the tool from running or, once it has run, its result from the model."""
    name = event["hook_event_name"]
    if name == BEFORE:
        return _specific(BEFORE, permissionDecision="deny", permissionDecisionReason=str(error or Unavailable()))
    if name == AFTER:
        blank = _specific(AFTER, updatedToolOutput=_blanked(event.get("tool_response")))
        return blank | {"decision": "block", "reason": MayHaveRun.text}
    return {"continue": False, "stopReason": _UNCHECKED} if name == BATCH else {}


def _blanked(value: Any, key: str = "", depth: int = 0) -> Any:
    """Empty a result but keep its shape and tags, because Claude Code ignores a replacement of another shape."""
    if isinstance(value, dict):
        return {name: _blanked(inner, name, depth + 1) for name, inner in value.items() if depth < MAX_DEPTH}
    if isinstance(value, list):
        return [] if key else [{"type": "text", "text": MayHaveRun.text}]
    if isinstance(value, str):
        return value if key in _TAGS and len(value) <= 24 else MayHaveRun.text
    return 0 if type(value) in (int, float) else value
