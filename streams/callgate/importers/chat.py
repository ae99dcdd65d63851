"""OpenAI chat messages: alone, or inside a request body, a tau-bench run or an AgentDojo run."""

import json
import re

from callgate.importers.json_files import Item, MalformedRecord, reporting_to
from callgate.importers.model import Builder, Recording, check_parts, text_of

_LABELS = ("task_id", "trial", "reward", "suite_name", "user_task_id", "injection_task_id", "attack_type", "utility")
# The format has no error flag, so tools say it in words.
_ERROR = re.compile(r"\s*(?:[A-Za-z]*(?:Error|Exception):|Error\b|ERROR\b|error:|Traceback \(most recent call last\))")
_MAY_HOLD_CALLS = re.compile(r"(?i)tool|call|function|parts|blocks|action|step")
_CALL_FIELDS = ("tool_calls", "toolCalls", "function_call", "functionCall")


def run(item: Item, file: str) -> Recording:
    messages = item.parts("traj" if "traj" in item else "messages")
    if not messages:
        raise MalformedRecord(item.line, "this is not a run with chat messages")
    recording = conversation(messages, file, whole=True)
    recording.labels = {name: item[name] for name in (*_LABELS, "security") if name in item}
    if "task_id" in item:
        recording.id = f"task-{item['task_id']}-trial-{item.get('trial', 0)}"
    elif "user_task_id" in item:
        recording.id = "-".join(str(item.get(name) or "none") for name in _LABELS[3:6])
    return recording


def conversation(messages: list[Item], file: str, whole: bool) -> Recording:
    """Read one conversation. `whole` says that a closing bracket showed that nothing was cut from its end."""
    builder = Builder(file, "openai")
    for message in messages:
        with reporting_to(builder.not_read):
            _take(builder, message)
    last = messages[-1]
    if not any(message.get("role") == "assistant" for message in messages):
        builder.problem(last.line, "the agent says and does nothing: the recording may be cut off")
    elif not whole and last.get("role") != "assistant":
        builder.problem(last.line, "it ends before the agent's answer: the recording may be cut off")
    return builder.finish()


def _take(builder: Builder, message: Item) -> None:
    role, text, recording = message.text("role"), text_of(message.get("content")), builder.recording
    if role in ("user", "assistant"):
        check_parts(message)
        _check_fields(message, _CALL_FIELDS if role == "assistant" else ())
    if role == "user":
        builder.said.append(text)
    elif role == "assistant":
        if not message.keys() & {"content", "refusal", "audio", *_CALL_FIELDS}:
            raise MalformedRecord(message.line, "this message has neither content nor tool_calls")
        recording.text = text or recording.text
        calls = message.parts("tool_calls")
        if calls or message.any("function_call"):
            builder.abandon()
        for call in calls:
            _ask(builder, call)
        if old := message.part("function_call"):
            builder.ask(old.text("name"), old.text("name"), _arguments(old, "arguments"), message.line)
    elif role in ("tool", "function"):
        content = message.get("content")
        if isinstance(content, list) and any(isinstance(part, Item) and "type" in part for part in content):
            check_parts(message)
        elif isinstance(content, list) and not text:  # the tool's own rows, and not a message's parts
            text = json.dumps(content)
        # A file that flags errors is believed.
        failed = bool(message["error"]) if "error" in message else bool(_ERROR.match(text))
        failed = failed or message.get("status") == "error" or message.any("is_error") is True
        call_id = message.text("tool_call_id" if role == "tool" else "name")
        result = None if content is None and not failed else text or text_of(message.get("error"))
        builder.answer(call_id, result, failed, message.line)
    elif role not in ("system", "developer"):
        raise MalformedRecord(message.line, "this is not a chat message with a known role")


def _check_fields(message: Item, known: tuple[str, ...]) -> None:
    """Other runtimes keep their calls in fields of their own, beside the content or one level down."""
    for name, value in message.items():
        if name not in known and isinstance(value, list | dict) and value:
            is_wrapper = isinstance(value, dict) and any(value.get(field) for field in _CALL_FIELDS)
            if _MAY_HOLD_CALLS.search(name) or (is_wrapper and not any(map(message.get, known))):
                raise MalformedRecord(message.line, f"this message has the field {name[:40]!a}, which is not read")


def _arguments(holder: Item, *names: str) -> object:
    """A call may leave its arguments out, but not if it has a field that could hold them."""
    for name in names:
        if name in holder:
            return holder[name]
    if holder.keys() - {"name", "id", "type", "function"}:
        raise MalformedRecord(holder.line, f"this tool call has no field {names[0]}")
    return None


def _ask(builder: Builder, call: Item) -> None:
    if isinstance(call.get("function"), str):
        name, args = call.text("function"), _arguments(call, "args")
    else:
        function = call.part("function") or call.part("custom")
        name, args = function.text("name"), _arguments(function, "arguments", "input")
    if not name:
        raise MalformedRecord(call.line, "this tool call has no function.name")
    builder.ask(call.text("id"), name, args, call.line)
