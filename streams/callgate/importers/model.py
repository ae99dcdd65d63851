"""The neutral form of a recorded run, and building one. Times are microseconds, or 0 where the file has none."""

import json
from collections import deque
from contextlib import suppress
from typing import Any, Literal

from msgspec import Struct

from callgate.errors import Problem
from callgate.importers.json_files import FORMATS, Item, MalformedRecord
from callgate.records import payload

# held: it still waits for approval. unknown: no result was recorded.
Status = Literal["succeeded", "failed", "rejected", "held", "unknown"]
StepKind = Literal["request", "approval", "result"]

_RESULT_FIELDS = {
    "openai": "this tool message's content",
    "otel": "this span's gen_ai.tool.call.result, which an instrumentation records only if it is told to",
    "trueforge": "this response's content",
}
# The parts of a message that hold neither a call nor a result.
_PLAIN_PARTS = frozenset(
    ("text", "input_text", "output_text", "refusal", "thinking", "redacted_thinking", "reasoning"),
) | {"image", "image_url", "input_image", "audio", "input_audio", "file", "input_file", "document"}


class RecordedApproval(Struct, frozen=True):
    approve: bool
    time: int
    line: int


class RecordedCall(Struct):
    id: str  # unique in its recording, even where the file reuses one
    tool: str  # mcp:<server>:<tool> where the file names a server
    args: bytes  # as the model wrote them, so not always JSON
    line: int
    requested: int = 0
    status: Status = "unknown"
    result: bytes = b""  # JSON: the object or list that the result's text holds, or else that text
    result_line: int = 0
    finished: int = 0
    approvals: list[RecordedApproval] = []
    listing: bool = False  # the runtime only lists or describes tools


class Recording(Struct):
    id: str
    format: str
    request: str = ""
    text: str = ""  # the agent's last words
    calls: list[RecordedCall] = []
    steps: list[tuple[StepKind, int]] = []  # what happened in which order, each with its call's index
    started: int = 0
    ended: int = 0
    problems: list[Problem] = []
    unread: list[Problem] = []  # those problems that are parts of the file in a shape that is not known
    unread_results: list[Problem] = []  # those that are records of a result in which no result was found
    labels: dict[str, Any] = {}  # what a benchmark's file says of the run, such as its reward


class Builder:
    """Builds a recording. A result goes to the oldest unanswered call with its id, since files may reuse ids."""

    def __init__(self, file: str, format: str, id: str = "") -> None:
        self.file, self.recording = file, Recording(id, format)
        self._open: dict[str, deque[int]] = {}
        self._ids: set[str] = set()
        self.said: list[str] = []  # by the user

    def problem(self, line: int, message: str) -> None:
        self.recording.problems.append(Problem(self.file, line, message))

    def not_read(self, line: int, cause: str) -> None:
        self.problem(line, f"{cause}; {FORMATS}")
        self.recording.unread.append(self.recording.problems[-1])

    def ask(self, id: str, tool: str, args: Any, line: int, time: int = 0) -> RecordedCall:
        calls, unique = self.recording.calls, id
        while not unique or unique in self._ids:
            unique = f"{unique or 'call'}#{len(calls) + 1}"
        self._ids.add(unique)
        self._open.setdefault(id, deque()).append(len(calls))
        self.recording.steps.append(("request", len(calls)))
        calls.append(RecordedCall(unique, tool, arguments(args), line, time))
        return calls[-1]

    def waiting(self, id: str) -> RecordedCall | None:
        return self.recording.calls[self._open[id][0]] if self._open.get(id) else None

    def decide(self, id: str, approve: bool, line: int, time: int) -> None:
        call = self.waiting(id)
        if call is None or call.status != "held":
            return self.problem(line, "this approval answers no call that was waiting for one")
        call.approvals.append(RecordedApproval(approve, time, line))
        call.status = "unknown" if approve else "rejected"
        return self.recording.steps.append(("approval", self._open[id][0]))

    def answer(self, id: str, content: Any, failed: bool, line: int, time: int = 0) -> None:
        """`content` is None where the record has no result, which only a failure can do without."""
        call = self.waiting(id)
        if call is None:
            return self.problem(line, "this result answers no call")
        index = self._open[id].popleft()
        if content is None and not failed:
            call.result_line = line
            self.problem(line, f"no result was found in {_RESULT_FIELDS[self.recording.format]}; {FORMATS}")
            return self.recording.unread_results.append(self.recording.problems[-1])
        call.result, call.result_line, call.finished = _json(data_in(content)), line, time
        # The runtime answers a rejected call with an error. Anything else means that it ran all the same.
        if call.status != "rejected" or not failed:
            call.status = "failed" if failed else "succeeded"
            self.recording.steps.append(("result", index))
        return None

    def abandon(self) -> None:
        """Stop waiting for the open calls, so that no later result is joined to one of them."""
        self._open.clear()

    def finish(self) -> Recording:
        self.recording.request = "\n".join(self.said)
        for call in self.recording.calls:
            if call.status in ("unknown", "held") and not call.result_line:
                self.problem(call.line, "this call has no result: the recording may be cut off")
        return self.recording


def data_in(content: Any) -> Any:
    """Return the JSON object or list that a text holds, or else the content unchanged."""
    if isinstance(content, str) and content.lstrip()[:1] in ("{", "["):
        with suppress(payload.BadPayload):
            return payload.parse(_bytes(content)).value
    return content


def text_of(content: Any) -> str:
    """A message's content is text, or a list of parts."""
    if isinstance(content, list):
        parts = (part.get("text", part.get("content")) if isinstance(part, dict) else part for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    return content if isinstance(content, str) else "" if content is None else _json(content).decode()


def check_parts(message: Item) -> None:
    """Raise MalformedRecord unless the content is only words and media. Any other part could be a call or a result."""
    content = message.get("content")
    for part in content if isinstance(content, list) else [content]:
        if isinstance(part, Item):
            kind = part.text("type") or ("text" if list(part) == ["text"] else "")
            if kind not in _PLAIN_PARTS:
                what = f"type {kind[:40]!a}" if kind else "no type"
                raise MalformedRecord(part.line, f"this message has a part with {what}, which is not read")
        elif not isinstance(part, str | None):
            raise MalformedRecord(message.line, "this message's content is neither text nor a list of parts")


def arguments(args: Any) -> bytes:
    return b"{}" if args in (None, "") else _bytes(args) if isinstance(args, str) else _json(args)


def texts(**fields: str) -> bytes:
    """The payload of a run's start or end."""
    return _json({key: text.encode(errors="replace").decode() for key, text in fields.items()})


def _json(value: Any) -> bytes:
    return _bytes(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def _bytes(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
