"""Detects the format of a file of recorded runs, and reads it with that format's reader."""

from hashlib import sha256
from pathlib import Path
from typing import Any

from msgspec import json

from callgate.errors import UsageError
from callgate.files import read_text
from callgate.importers import chat, otel, trueforge
from callgate.importers.json_files import FORMATS, BadRecording, Item, MalformedRecord, values
from callgate.importers.model import Recording

MAX_SIZE = 256 * 1024 * 1024

_FOREIGN = "this is not a TrueForge event, a chat message or an OpenTelemetry span, which are what can be read"


def read(path: str | Path) -> list[Recording]:
    """Return at least one recording, or raise a UsageError that names the line."""
    path = Path(path)
    if path.is_file() and path.stat().st_size > MAX_SIZE:
        raise BadRecording(str(path), 1, "the file is larger than 256 MiB: split it by run")
    return parse(read_text(path), str(path))


def read_every_call(path: str | Path) -> list[Recording]:
    """As `read`, but any part that could not be read is a UsageError too, since it may hold a call."""
    recordings = read(path)
    for recording in recordings:
        if recording.unread:
            raise UsageError(str(recording.unread[0]))
    return recordings


def parse(text: str, file: str = "recording") -> list[Recording]:
    found, problems = values(text.removeprefix("\ufeff"), file)
    items: list[Item] = []
    for line, value in found:
        for each in value if isinstance(value, list) else [value]:
            if not isinstance(each, Item):
                raise BadRecording(file, line, _FOREIGN)
            items.append(each)
    if not items:
        raise BadRecording(file, 1, "the file holds no recording")
    try:
        if "role" in items[0] and all(isinstance(value, list) for _, value in found):
            recordings = [chat.conversation(messages, file, whole=True) for _, messages in found if messages]
        else:
            recordings = _recordings(items, file)
    except MalformedRecord as fault:
        raise BadRecording(file, fault.line, f"{fault.message}; {FORMATS}") from None
    for recording in recordings:
        recording.problems = sorted([*problems, *recording.problems], key=lambda problem: problem.line)
        recording.unread = sorted([*problems, *recording.unread], key=lambda problem: problem.line)
        recording.id = recording.id or _name(recording)
    return recordings


def _recordings(items: list[Item], file: str) -> list[Recording]:
    first = items[0]
    if "role" in first:
        return [chat.conversation(items, file, whole=False)]
    if "messages" in first or "traj" in first:
        return [chat.run(item, file) for item in items]
    if otel.fits(first):
        return otel.traces(items, file)
    if trueforge.fits(first):
        return [trueforge.session(items, file)]
    raise BadRecording(file, first.line, _FOREIGN)


def _name(recording: Recording) -> str:
    """Derive an id from the recording's content, so that it does not depend on how or where the file was saved."""
    content: list[Any] = [ascii(recording.request), *((call.args, call.result) for call in recording.calls)]
    return f"recording-{sha256(json.encode(content)).hexdigest()[:16]}"
