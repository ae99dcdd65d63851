"""Reads TrueForge's events, either as they were streamed with their deltas or as it stores them."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from callgate.importers.json_files import Item, MalformedRecord, reporting_to
from callgate.importers.model import Builder, Recording, arguments, check_parts, data_in, text_of
from callgate.records.times import EPOCH, since_epoch

_FAMILIES = ("turn.", "model.", "tool.", "mcp.", "sandbox.", "thread.", "agent.", "user.")
_ABOUT_CALLS = (
    *("model.message", "model.message.delta", "tool.response", "tool.approval_required", "tool.response_required"),
    *("user.tool_approval", "user.tool_approval_policy", "user.tool_response"),
)
_LISTING = ("list_tools", "get_tool_info", "get_tool_output_schema")


class _PartialCall(Struct):
    """A call whose arguments may still be streaming in."""

    first: Item
    thread: str
    time: int
    pieces: list[str] = []


def fits(item: Item) -> bool:
    rows = item.get("data")
    if isinstance(rows, list) and rows and isinstance(rows[0], Item):
        item = rows[0]
    event = item.get("event", item)
    return isinstance(event, Item) and str(event.get("type")).startswith(_FAMILIES)


def session(items: list[Item], file: str) -> Recording:
    reader = _Session(Builder(file, "trueforge"))
    rows = [row for item in items for row in (item.parts("data") if isinstance(item.get("data"), list) else [item])]
    # A session's listing names each event's turn beside it, and is newest first.
    if "event" in rows[0] and rows[0].any("turn_id") and rows[0].part("event").get("type") != "turn.created":
        rows.reverse()
    for row in rows:
        with reporting_to(reader.builder.not_read):
            reader.take(row.part("event") if "event" in row else row)
    reader.flush()
    if reader.in_turn:
        reader.builder.problem(rows[-1].line, "the turn has no turn.done: the recording is cut off")
    return reader.builder.finish()


class _Session:
    def __init__(self, builder: Builder) -> None:
        self.builder, self.recording = builder, builder.recording
        self.in_turn = False
        self._partial_calls: dict[str, dict[str, _PartialCall]] = {}  # by message, then by index
        self._answer: tuple[str, list[str]] = ("", [])
        self._seen: dict[str, Item] = {}
        self._turns: set[str] = set()
        self._bound_to_fail: set[str] = set()

    def take(self, event: Item) -> None:
        kind, thread, line = event.text("type"), event.text("thread_id") or "main", event.line
        if not kind.startswith(_FAMILIES):
            raise MalformedRecord(line, "this is not a TrueForge event")
        if kind not in _ABOUT_CALLS and (kind.startswith("model.") or "tool" in kind):
            raise MalformedRecord(line, f"an event of the type {kind[:40]!a} is not read")
        if kind != "model.message.delta":  # deltas share an id, and two may rightly be alike
            if self._seen.get(event.text("id")) == event:
                return
            self._seen[event.text("id")] = event
        time = _time(event)
        self.recording.started = self.recording.started or time
        self.recording.ended = max(self.recording.ended, time)
        if kind == "turn.created":
            self._begin(event, time)
        elif not self.in_turn:
            self.in_turn = True
            self.builder.problem(line, "this event's turn has no turn.created: the start is cut off")
        if kind in ("model.message", "model.message.delta"):
            self._message(event, thread, time)
        elif kind.startswith("tool."):
            self.flush(thread)
            self._tool_event(event, thread, time)
        elif kind.startswith("user."):
            self._input(event, time)
        elif kind == "thread.done" and event.part("state").text("status") == "error":
            self._bound_to_fail.add(event.part("parent").text("tool_call_id"))
        elif kind == "turn.done":
            self.flush()
            self.in_turn, state = False, event.part("state")
            self.recording.text = text_of(state.part("output").get("content")) or "".join(self._answer[1])
            if state.text("status") != "done":
                self.builder.problem(line, "the turn was cancelled or ended in an error")

    def flush(self, thread: str | None = None) -> None:
        """Complete the calls whose arguments were still streaming in, for one thread or for all."""
        for message, partial_calls in list(self._partial_calls.items()):
            if thread in (None, next(iter(partial_calls.values())).thread):
                self._complete(message)

    def _begin(self, event: Item, time: int) -> None:
        previous = event.text("previous_turn_id")
        if self.in_turn or (previous and previous not in self._turns):
            self.builder.problem(event.line, "the turn before this one is missing or cut off")
        self.flush()
        if not previous:
            self.builder.abandon()
        self.in_turn, self.recording.id = True, self.recording.id or event.text("turn_id")
        self._turns.add(event.text("turn_id"))
        for given in event.parts("input"):
            self._input(given, time)

    def _input(self, given: Item, time: int) -> None:
        kind, call = given.text("type"), given.text("tool_call_id")
        if kind == "user.message":
            self.builder.said.append(text_of(given.get("content")))
        elif kind == "user.tool_approval":
            self.builder.decide(call, given.part("approval").text("status") == "allow", given.line, time)
        elif kind == "user.tool_response":
            self._bound_to_fail.discard(call)
            self.builder.answer(call, given.get("content"), False, given.line, time)
            self._seen[f"answered {call}"] = given

    def _message(self, event: Item, thread: str, time: int) -> None:
        message, whole = event.text("id"), event["type"] == "model.message"
        check_parts(event)
        if thread == "main" and (words := text_of(event.get("content"))):
            if whole or self._answer[0] != message:
                self._answer = message, []
            self._answer[1].append(words)
        for position, piece in enumerate(event.parts("tool_calls")):
            partial_calls = self._partial_calls.setdefault(message, {})
            partial = partial_calls.setdefault(str(piece.get("index", position)), _PartialCall(piece, thread, time))
            partial.pieces.append(piece.part("function").text("arguments"))
        if event.any("finish_reason") and message in self._partial_calls:
            self._complete(message)

    def _complete(self, message: str) -> None:
        for partial in self._partial_calls.pop(message).values():
            with reporting_to(self.builder.not_read):
                first, info = partial.first, partial.first.part("tool_info")
                name = first.part("function").text("name")
                if not name:
                    raise MalformedRecord(first.line, "these arguments belong to no call: its start is missing")
                tool, args = _action(name, info, "".join(partial.pieces))
                call = self.builder.ask(first.text("id"), tool, args, first.line, partial.time)
                call.listing = tool in _LISTING
                if info.text("server_name") == "unknown" or tool == "call_tool":
                    self._bound_to_fail.add(first.text("id"))

    def _tool_event(self, event: Item, thread: str, time: int) -> None:
        if event["type"] == "tool.approval_required":
            for named in event.parts("tool_calls"):
                if (call := self.builder.waiting(named.text("id"))) is None:
                    raise MalformedRecord(event.line, "approval is asked for a call that was never made")
                call.status = "held"
        elif event["type"] == "tool.response":
            call_id, content = event.text("tool_call_id"), event.get("content")
            # What the user answered may be echoed as a response.
            if self._seen.pop(f"answered {call_id}", None) is None or self.builder.waiting(call_id):
                failed = call_id in self._bound_to_fail or _is_error(data_in(content))
                self._bound_to_fail.discard(call_id)
                self.builder.answer(call_id, content, failed, event.line, time)


def _action(name: str, info: Item, args: str) -> tuple[str, Any]:
    """An MCP tool has one name, whether it was preloaded or reached through the wrapper."""
    if info.text("type") == "mcp":
        return f"mcp:{info.text('server_name')}:{info.text('name') or name}", args
    if name == "call_tool" and isinstance(wrapped := data_in(args), dict):
        server, tool = wrapped.get("mcp_server"), wrapped.get("tool_name")
        if isinstance(server, str) and isinstance(tool, str):
            return f"mcp:{server}:{tool}", arguments(wrapped.get("input")).decode()
    return "sandbox:execute" if name == "exec" else name, args


def _is_error(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == ["error"]


def _time(event: Item) -> int:
    try:
        moment = datetime.fromisoformat(event.text("created_at") or EPOCH.isoformat())
    except ValueError:
        raise MalformedRecord(event.line, "created_at is not a time") from None
    return since_epoch(moment)
