"""Recognises a result that reports a failure although its tool returned normally."""

from typing import Any

import jiter

from callgate.records.broken_json import is_cut_off
from callgate.records.payload import well_formed

_ERROR_FIELDS = frozenset({"error", "errors", "message", "code", "detail", "details", "status", "type", "reason"})
_JSON_STARTS = ('{"', '[{"', '["', "{\n", "[\n", '{ "')


def is_error(result: Any, depth: int = 2) -> bool:
    """Whether the result is an error. Data that merely has an `error` field, such as a job's record, is not."""
    if type(result) is str:
        return depth > 0 and result.startswith(_JSON_STARTS) and _text_is_error(result, depth)
    if type(result) is not dict:
        return False
    if result.get("isError") is True or result.get("is_error") is True:
        return True
    if result.get("success") is False or (result.get("error") and result.get("ok") is False):
        return True
    if (result.get("error") or result.get("errors")) and _ERROR_FIELDS.issuperset(result):
        return True
    ran = result.get("response", result)  # a sandbox says how its program ended
    if type(ran) is dict and "success" in result and ran.get("exitCode", 0) != 0:
        return True
    if depth and (structured := result.get("structuredContent")) is not None:
        wraps = type(structured) is dict and list(structured) == ["result"]
        return is_error(structured["result"] if wraps else structured, depth - 1)
    blocks = result.get("content")
    return (
        type(blocks) is list and len(blocks) == 1 and type(blocks[0]) is dict and is_error(blocks[0].get("text"), depth)
    )


def _text_is_error(text: str, depth: int) -> bool:
    """Whether text that starts like JSON holds an error, or is cut off."""
    try:
        raw = well_formed(text.encode())
    except UnicodeEncodeError:
        return False
    try:
        value = jiter.from_json(raw)
    except ValueError:
        return is_cut_off(raw, jiter.from_json)
    return is_error(value, depth - 1)
