"""Results that a tool returned as if they were good, and that say or show that they are not."""

from typing import Any

import jiter

from callgate.records.payload import well_formed

_ERROR_FIELDS = frozenset({"error", "errors", "message", "code", "detail", "details", "status", "type", "reason"})
_JSON_STARTS = ('{"', '[{"', '["', "{\n", "[\n", '{ "')


def is_error(result: Any, depth: int = 2) -> bool:
    """A record that merely has an `error` field among its data, such as a job's, is not one."""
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
    try:
        return is_error(jiter.from_json(well_formed(text.encode())), depth - 1)
    except ValueError as error:
        return "EOF while parsing" in str(error)  # JSON that is cut off
