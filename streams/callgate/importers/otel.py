"""OpenTelemetry GenAI spans: OTLP JSON, and any-agent's own form. A trace is a run."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from callgate.importers.json_files import Item, MalformedRecord
from callgate.importers.model import Builder, Recording, data_in, text_of

_MAX_NANOSECONDS = 2**63
# How other conventions, or a misspelt operation, mark the span of a tool.
_TOOL_NAMES = ("gen_ai.tool.name", "tool.name", "tool_name", "ai.toolCall.name")
_SPAN_KINDS = ("openinference.span.kind", "traceloop.span.kind", "langsmith.span.kind", "gen_ai.operation.name")


class _Span(Struct):
    trace: str
    id: str
    parent: str
    start: int
    end: int
    failed: bool
    attributes: dict[str, Any]
    line: int

    def first(self, *names: str) -> Any:
        return next((self.attributes[key] for name in names if (key := f"gen_ai.{name}") in self.attributes), None)


def fits(item: Item) -> bool:
    return "spans" in item or item.any("resource_spans") is not None or _is_span(item)


def traces(items: list[Item], file: str) -> list[Recording]:
    found: dict[str, dict[str, _Span]] = {}
    outputs: dict[str, Any] = {}
    for item in items:
        if not fits(item):
            raise MalformedRecord(item.line, "this is not an OpenTelemetry span or a batch of them")
        for span in map(_span, _spans_in(item)):
            # An exporter may send a span twice.
            found.setdefault(span.trace, {})[span.id or f"at {span.start}"] = span
            outputs[span.trace] = item.get("final_output")
    runs = [
        spans
        for spans in found.values()
        if any(span.first("operation.name") or _is_about_a_tool(span) for span in spans.values())
    ]
    if not runs:
        raise MalformedRecord(items[0].line, "no span has gen_ai.operation.name, so these are not an agent's spans")
    return [_recording(spans, outputs, file) for spans in runs]


def _is_about_a_tool(span: _Span) -> bool:
    kinds = (str(span.attributes.get(name)).lower() for name in _SPAN_KINDS)
    return any(name in span.attributes for name in _TOOL_NAMES) or any("tool" in kind for kind in kinds)


def _note_unread_calls(builder: Builder, spans: list[_Span], tools: list[_Span]) -> None:
    """Calls that the spans show in some other way than as an execute_tool span."""
    executed = {str(span.first("tool.name")) for span in tools}
    for span in spans:
        if span.first("operation.name") == "execute_tool":
            if span.first("tool.call.arguments", "tool.args") is None:
                builder.not_read(span.line, "this tool span has no gen_ai.tool.call.arguments")
        elif _is_about_a_tool(span):
            builder.not_read(span.line, "this span is a tool's, but its gen_ai.operation.name is not execute_tool")
        elif _requested(span) - executed or (not tools and "tool" in str(span.first("response.finish_reasons"))):
            builder.not_read(span.line, "the model calls a tool here that has no execute_tool span")


def _requested(span: _Span) -> set[str]:
    messages = data_in(span.first("output.messages"))
    lists = [each.get("parts") for each in messages if isinstance(each, dict)] if isinstance(messages, list) else []
    parts = [part for each in lists if isinstance(each, list) for part in each if isinstance(part, dict)]
    return {str(part.get("name")) for part in parts if str(part.get("type")).endswith("tool_call")}


def _is_span(item: Item) -> bool:
    return "attributes" in item and ("context" in item or item.any("span_id") is not None)


def _spans_in(item: Item) -> Iterator[Item]:
    yield from [item] if _is_span(item) else item.parts("spans")
    for resource in item.parts("resource_spans"):
        for scope in resource.parts("scope_spans"):
            yield from scope.parts("spans")


def _span(item: Item) -> _Span:
    if isinstance(item.get("attributes"), list):
        attributes = _pairs(item.parts("attributes"))
    else:
        attributes = item.part("attributes")
    ids, status = item.part("context") or item, item.part("status")
    parent = item.any("parent_span_id") or item.part("parent").any("span_id")
    code = str(status.get("code", status.any("status_code"))).lower()
    failed = code in ("2", "error", "status_code_error") or "error.type" in attributes
    times = _time(item, "start_time"), _time(item, "end_time")
    return _Span(
        _id(ids.any("trace_id"), 32), _id(ids.any("span_id")), _id(parent), *times, failed, attributes, item.line
    )


def _id(value: Any, digits: int = 16) -> str:
    return f"{value:0{digits}x}" if isinstance(value, int) else str(value or "").lower()


def _time(item: Item, name: str) -> int:
    """In nanoseconds, which keep apart spans that microseconds would not."""
    value = str(item.any(f"{name}_unix_nano") or item.any(name) or 0)
    if not (value.isascii() and value.isdigit() and len(value) < 20 and int(value) < _MAX_NANOSECONDS):
        raise MalformedRecord(item.line, f"{name} is not a number of nanoseconds")
    return int(value)


def _pairs(pairs: list[Item]) -> dict[str, Any]:
    return {pair.text("key"): _value(pair.part("value")) for pair in pairs}


def _value(value: Item) -> Any:
    if value.any("array_value") is not None:
        return [_value(each) for each in value.part("array_value").parts("values")]
    if value.any("kvlist_value") is not None:
        return _pairs(value.part("kvlist_value").parts("values"))
    if isinstance(number := value.any("int_value"), str):
        try:
            return int(number)
        except ValueError:
            raise MalformedRecord(value.line, "intValue is not an integer") from None
    return next(iter(value.values()), None)


def _recording(by_id: dict[str, _Span], outputs: dict[str, Any], file: str) -> Recording:
    spans = sorted(by_id.values(), key=lambda span: (span.start, span.end))
    builder = Builder(file, "otel", spans[0].trace)
    recording = builder.recording
    recording.started, recording.ended = spans[0].start // 1000, max(span.end for span in spans) // 1000
    tools = [span for span in spans if span.first("operation.name") == "execute_tool"]
    _note_unread_calls(builder, spans, tools)
    moments = [(span.start, index, False) for index, span in enumerate(tools)]
    moments += [(max(span.start, span.end), index, True) for index, span in enumerate(tools) if span.end]
    for time, index, ends in sorted(moments):
        span = tools[index]
        if ends:
            builder.answer(span.id, span.first("tool.call.result", "output"), span.failed, span.line, time // 1000)
        elif name := span.first("tool.name"):
            builder.ask(span.id, str(name), span.first("tool.call.arguments", "tool.args"), span.line, time // 1000)
        else:
            builder.not_read(span.line, "this tool span has no gen_ai.tool.name")
    # A span is exported when it ends, so a file that is cut off lacks the one that encloses the rest.
    enclosed = max((span.end for span in spans if span.first("operation.name") == "invoke_agent"), default=-1)
    for span in spans:
        if span.parent and span.parent not in by_id and span.first("operation.name") and span.end > enclosed:
            builder.problem(span.line, "this span's parent is missing: the recording may be cut off")
            break
    builder.said = [next(filter(None, (_said(span.first("input.messages"), "user") for span in spans)), "")]
    answers = (_answer(span) for span in sorted(spans, key=lambda span: -span.end))
    recording.text = text_of(outputs[recording.id]) or next(filter(None, answers), "")
    return builder.finish()


def _answer(span: _Span) -> str:
    if span.first("operation.name") == "call_llm" and span.first("output.type") == "text":
        return text_of(span.first("output"))
    return _said(span.first("output.messages"), "assistant")


def _said(messages: Any, role: str) -> str:
    messages = data_in(messages)
    own = [m for m in messages if isinstance(m, dict) and m.get("role") == role] if isinstance(messages, list) else []
    return "\n".join(text_of(message.get("parts", message.get("content"))) for message in own)
