"""Signed links and page tokens. A tool returns them to be used as they are, so they are data and not credentials."""

from collections.abc import Iterator

from callgate.inspection.credentials.heuristics import CURSOR_NAME
from callgate.inspection.text_search import compiled, searcher

# What a signature or a cursor can be taken for. A credential of any other kind is one wherever it stands.
KINDS = frozenset({"assigned-secret", "aws-access-key", "azure-key", "jwt"})

_LINK = r"""https?:\\{0,3}/(?:[^\x00-\x20"'<>\\]|\\{1,3}(?:/|u00))++"""
_AND = r"(?:[?&;]|\\u0026)"
_PARAMETER = rf"{_AND}([\w$.-]{{1,40}})=((?:[^&\\]|\\{{1,3}}(?!u0026))*+)"
_OF_A_SIGNATURE = r"(?i)^(?:x-[a-z]+-(?:credential|security-token)|security-token|(?:aws|oss)?accesskeyid|sig)$"
_OF_A_LINK = r"(?i)^(?:token|jwt|tempauth|signature|(?:download|upload|file|share)[_-]?token)$"
_SIGNED = rf"(?i){_AND}(?:(?:x-[a-z]+-)?signature|se|sr)="
_EXPIRES = rf"(?i){_AND}(?:(?:x-[a-z]+-)?expir[a-z_]+|exp|tempauth)="
# Azure signs for a whole account (`srt`) or container (`sr=c`) in the same way as for one file.
_WHOLE_STORE = rf"{_AND}srt=|^https?:[\\/]+[^/?]+(?:/[^/?]*)?/?\?(?:.*{_AND})?sr=c"
_NAMES_A_FILE = (
    r"(?i)^[^?]*/(?:downloads?|uploads?|sign(?:ed)?|attachments?|exports?|shared?|raw)[\\/?.]|^https?:[\\/]+raw\."
    r"|^https?:[\\/]+[^/?]+/[^?]*\.(?:pdf|png|jpe?g|gif|webp|svg|mp[34]|mov|wav|m3u8|zip|t?gz|tar|csv|txt|docx?|xlsx?|pptx?)\?"
)
_GIVEN = r"""[\\"']*(?:\x00| ?[:=] ?)[\\"']*$"""
_NEXT_PAGE = rf"(?i)(?:next|prev|previous|delta)[_-]?(?:page)?[_-]?(?:url|uri|link)?{_GIVEN}"
_FORM_FIELD = rf"(?i)(?:x-amz-(?:credential|security-token)|awsaccesskeyid){_GIVEN}"


def in_links(text: str) -> Iterator[tuple[int, int]]:
    """The parameters that make links work: parts of a signature, and a token that opens one file or page."""
    for link in compiled(_LINK).finditer(text):
        if "?" not in (url := link[0]) or searcher(_WHOLE_STORE)(url):
            continue
        signed = searcher(_SIGNED)(url)
        before = text[max(0, link.start() - 32) : link.start()]
        limited = signed or searcher(f"{_EXPIRES}|{_NAMES_A_FILE}")(url) or searcher(_NEXT_PAGE)(before)
        for parameter in compiled(_PARAMETER).finditer(text, *link.span()) if limited else ():
            if searcher(_OF_A_LINK)(parameter[1]) or (signed and searcher(_OF_A_SIGNATURE)(parameter[1])):
                yield parameter.span()


def is_cursor(text: str, start: int) -> bool:
    """Whether the name before this position calls its value a cursor."""
    return searcher(f"(?:{CURSOR_NAME}){_GIVEN}|--[a-z-]*(?:{CURSOR_NAME}) [\"']?$")(text[max(0, start - 48) : start])


def is_upload_field(text: str, start: int) -> bool:
    """Whether the value at this position is a field of a signed upload form, whose signature stands near it."""
    return searcher(_FORM_FIELD)(text[max(0, start - 48) : start]) and searcher(f"(?im)signature{_GIVEN[:-1]}")(
        text[max(0, start - 4096) : start + 4096]
    )
