"""OpenAI chat messages: alone, or inside a request body, a tau-bench run or an AgentDojo run."""

import re

from callgate.audit.recordings.model import Builder, Recording, text_of
from callgate.audit.recordings.source import Item, Malformed, noting

_LABELS = ("task_id", "trial", "reward", "suite_name", "user_task_id", "injection_task_id", "attack_type", "utility")
# The format has no error flag, so tools say it in words.
_ERROR = re.compile(r"\s*(?:[A-Za-z]*(?:Error|Exception):|Error\b|ERROR\b|error:|Traceback \(most recent call last\))")


def run(item: Item, file: str) -> Recording:
    messages = item.parts("traj" if "traj" in item else "messages")
    if not messages:
        raise Malformed(item.line, "this is not a run with chat messages")
    recording = conversation(messages, file, whole=True)
    recording.labels = {name: item[name] for name in (*_LABELS, "security") if name in item}
    if "task_id" in item:
        recording.id = f"task-{item['task_id']}-trial-{item.get('trial', 0)}"
    elif "user_task_id" in item:
        recording.id = "-".join(str(item.get(name) or "none") for name in _LABELS[3:6])
    return recording


def conversation(messages: list[Item], file: str, whole: bool) -> Recording:
    """`whole`: a closing bracket shows that nothing was cut from the end."""
    builder = Builder(file, "openai")
    for message in messages:
        with noting(builder.problem):
            _take(builder, message)
    last = messages[-1]
    if not any(message.get("role") == "assistant" for message in messages):
        builder.problem(last.line, "the agent says and does nothing: the recording may be cut off")
    elif not whole and last.get("role") != "assistant":
        builder.problem(last.line, "it ends before the agent's answer: the recording may be cut off")
    return builder.finish()


def _take(builder: Builder, message: Item) -> None:
    role, text, recording = message.text("role"), text_of(message.get("content")), builder.recording
    if role == "user":
        builder.said.append(text)
    elif role == "assistant":
        content = message.get("content")
        if isinstance(content, list) and any(isinstance(part, dict) and "input" in part for part in content):
            raise Malformed(message.line, "this message holds a tool call that is not in OpenAI's form")
        recording.text = text or recording.text
        calls = message.parts("tool_calls")
        if calls or message.any("function_call"):
            builder.abandon()
        for call in calls:
            _ask(builder, call)
        if old := message.part("function_call"):
            builder.ask(old.text("name"), old.text("name"), old.get("arguments"), message.line)
    elif role in ("tool", "function"):
        # A file that flags errors is believed.
        failed = bool(message["error"]) if "error" in message else bool(_ERROR.match(text))
        failed = failed or message.get("status") == "error" or message.any("is_error") is True
        call_id = message.text("tool_call_id" if role == "tool" else "name")
        builder.answer(call_id, text or text_of(message.get("error")), failed, message.line)
    elif role not in ("system", "developer"):
        raise Malformed(message.line, "this is not a chat message with a known role")


def _ask(builder: Builder, call: Item) -> None:
    if isinstance(call.get("function"), str):
        name, args = call.text("function"), call.get("args")
    else:
        function = call.part("function") or call.part("custom")
        name, args = function.text("name"), function.get("arguments", function.get("input"))
    if not name:
        raise Malformed(call.line, "this tool call names no tool")
    builder.ask(call.text("id"), name, args, call.line)
