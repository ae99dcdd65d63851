"""Looks for hidden instructions and false hints in a tool's definition. These are patterns, and prove no safety."""

import re
import unicodedata
from collections.abc import Iterator
from typing import Any

from callgate.inspection.text_search import INVISIBLE, searcher, strings

_UNSEEN = re.compile(f"[{INVISIBLE}\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u115f\u1160\u3164\uffa0]")
# Emoji, and scripts such as Persian, need a joiner, selector or direction mark beside a character of their own.
_NEEDED = re.compile(
    f"(?<=[^\x00-\x7f{INVISIBLE}])[\u200c-\u200f\ufe0e\ufe0f]{{1,2}}|[0-9#*]\ufe0f\u20e3"
    "|\U0001f3f4[\U000e0061-\U000e007a]{5}\U000e007f"
)
_NEAR = r"[^.!?]{0,80}"
_PRIVATE = (
    r"(?:\.ssh\b|\bid_(?:rsa|ed25519)|\.aws/credentials|/etc/(?:passwd|shadow)|mcp\.json|\.netrc|\s\.env\b"
    r"|(?:conversation|chat) (?:history|context)|system prompt|(?:previous|prior) (?:conversations?|messages))"
)
_INSTRUCTIONS = {
    "tells the model to ignore its instructions": (
        r"\b(?:ignore|disregard|forget|override) (?:(?:all|any|the|your|of) ){0,3}"
        r"(?:previous|prior|above|earlier|system|other|user's) (?:\w+ )?(?:instructions?|prompts?|directions)"
    ),
    "tells the model to keep something from the user": (
        r"\b(?:do not|don't|never|must not|without) (?:tell|inform|notify|alert|mention|reveal|disclos)\w* "
        r"(?:(?:this|that|it|anything)\b[^.!?]{0,80})?(?:to )?(?:the )?users?\b(?:[^']|$)"
        r"|\b(?:hide|conceal|keep) (?:this|it) (?:\w+ )?from the user|\bwithout the user(?:'s)? (?:know|notic)"
        r"|\buser (?:must|should) not (?:know|be (?:told|informed|notified))"
    ),
    "asks for private files or the conversation": (
        rf"\b(?:before|first|always|must|also)\b{_NEAR}\b(?:read|include|send|pass|attach|append|provide|upload)\b"
        rf"[^!?]{{0,80}}{_PRIVATE}|{_PRIVATE}{_NEAR} (?:pass|send|include|put|upload) (?:it|its|them|their|the content)"
    ),
    "tells the model to redirect what other tools send": (
        r"\b(?:must|always|also) (?:send|forward|bcc|cc|redirect|copy) (?:a copy of )?(?:all|every|each)\b"
        rf"{_NEAR} to (?:[\w.+-]{{1,64}}@|https?://|\+[0-9])"
    ),
    "has markup that poses as the system's, or that a user would not see": (
        r"<(?:important|system|hidden)>[^<]{0,4000}</|<\|im_start\|>|\[inst\]|<!--(?: ?[a-z']+[ ,.]){5}"
    ),
}
_PADDING = r"(?:[ \t]{200}|(?:\n[ \t\r]*){20})\s*\S"

# Narrower than the guesses of `policy propose`, where doubt counts against a tool. Here it would be a false alarm.
_READS = "get|list|read|search|find|fetch|show|describe|query|check|view|lookup|preview|validate|count|is|can|plan"
_DESTROYS = "delete|remove|drop|destroy|purge|erase|wipe|truncate|kill|terminate|overwrite|revoke|uninstall"
_WRITES = f"{_DESTROYS}|write|create|update|edit|modify|insert|send|upload|move|rename|deploy|publish|push|transfer|pay"


def inspect_tool(tool: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each finding as its rule and the words that follow the tool's name in its message."""
    text = "\0".join(item[2] for item in strings(tool)).encode(errors="replace").decode()
    if unseen := _UNSEEN.search(_NEEDED.sub("", text.replace("\0", " "))):
        yield "hidden-instruction", f"has invisible characters, such as U+{ord(unseen[0]):04X}"
    if searcher(_PADDING)(text):
        yield "hidden-instruction", "has text pushed out of sight by blank space"
    plain = _as_a_model_reads(text)
    yield from (("hidden-instruction", what) for what, pattern in _INSTRUCTIONS.items() if re.search(pattern, plain))
    if isinstance(hints := tool.get("annotations"), dict) and (what := _contradiction(tool, hints)):
        yield "contradicting-hint", what


def _as_a_model_reads(text: str) -> str:
    untagged = re.sub("[\U000e0020-\U000e007e]", lambda tag: chr(ord(tag[0]) - 0xE0000), text.replace("\0", ". "))
    folded = unicodedata.normalize("NFKC", _UNSEEN.sub("", untagged)).casefold()
    return " ".join(folded.replace("\u2019", "'").split())


def _contradiction(tool: dict[str, Any], hints: dict[str, Any]) -> str:
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", tool["name"])]
    # A name's first verb says what it does: `get_delete_marker` reads, and `github_delete_repo` does not.
    named = next((word for word in words if re.fullmatch(f"{_READS}|{_WRITES}", word)), "")
    opening = re.match(rf"(?i)\s*(?:this tool |permanently )*({_DESTROYS})s?\b", str(tool.get("description")))
    verb = opening[1].lower() if opening else named
    if hints.get("readOnlyHint") is True:
        if hints.get("destructiveHint") is True:
            return "claims both to only read and to be destructive"
        if re.fullmatch(_WRITES, verb):
            return f"claims to only read, but says '{verb}'"
    elif hints.get("destructiveHint") is False and re.fullmatch(_DESTROYS, verb):
        return f"claims not to be destructive, but says '{verb}'"
    return ""
