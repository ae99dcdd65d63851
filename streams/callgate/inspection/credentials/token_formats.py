"""Credentials that can be recognised by their own spelling."""

import re
from base64 import b64encode
from typing import NamedTuple

_A = "[A-Za-z0-9]"
_U = "[A-Za-z0-9_-]"
_H = "[0-9a-fA-F]"


class TokenFormat(NamedTuple):
    """How one kind of token is spelled. Only the end of `body` is unbounded, so a failed match costs little."""

    kind: str
    prefixes: str
    body: str
    exact: bool = False  # no letter or digit may follow
    never_after: str = _A  # what may not precede a prefix that is short enough to occur by chance

    def rough(self) -> str:
        return f"(?:{'|'.join(map(re.escape, self.prefixes.split()))}){self.body}"

    def precise(self) -> str:
        # The look-behind follows the literal, which lets `re` skip to the literal.
        starts = [
            re.escape(prefix) + (f"(?<!{self.never_after}{re.escape(prefix)})" if len(prefix) < 5 else "")
            for prefix in self.prefixes.split()
        ]
        return f"(?:{'|'.join(starts)})({self.body})" + (f"(?!{_A})" if self.exact else "")


FORMATS = (
    TokenFormat("callgate-key", "callgate-secret-", _H + "{64,}"),
    TokenFormat("aws-access-key", "AKIA ASIA ABIA ACCA", "[A-Z0-9]{16}", exact=True, never_after="[A-Z0-9]"),
    TokenFormat("github-token", "ghp_ gho_ ghu_ ghs_ ghr_", _A + "{30,}"),
    TokenFormat("github-token", "github_pat_", _A + "{20}[A-Za-z0-9_]{2,}"),
    TokenFormat(
        "gitlab-token", "glpat- gldt- glrt- glptt- glcbt- gloas- glsoat-", _U + "{20,}(?:\\.[0-9a-z]{2,9}){0,2}"
    ),
    TokenFormat("slack-token", "xoxb- xoxp- xoxa- xoxr- xoxs- xoxe- xoxc- xapp-", "[0-9][A-Za-z0-9-]{16,}"),
    TokenFormat("slack-webhook", "hooks.slack.com/services/", "T[A-Z0-9]{5,14}/B[A-Z0-9]{5,14}/" + _A + "{20,}"),
    TokenFormat("discord-webhook", "discord.com/api/webhooks/", "[0-9]{15,22}/" + _U + "{50,}"),
    TokenFormat("stripe-key", "sk_live_ sk_test_ rk_live_ rk_test_ whsec_", _A + "{16,}"),
    TokenFormat("anthropic-key", "sk-ant-", _U + "{20,}"),
    TokenFormat("openai-key", "sk-proj- sk-svcacct- sk-admin- sk-or-v1-", _U + "{20,}"),
    TokenFormat("openai-key", "sk-", _A + "{20,}"),
    TokenFormat("google-api-key", "AIza", _U + "{35,}"),
    TokenFormat("google-oauth", "ya29. GOCSPX-", "(?:[a-z]\\.)?" + _U + "{24,}"),
    TokenFormat("npm-token", "npm_", _A + "{36,}"),
    TokenFormat("pypi-token", "pypi-Ag", _U + "{40,}"),
    TokenFormat("huggingface-token", "hf_", _A + "{30,}"),
    TokenFormat("sendgrid-key", "SG.", _U + "{16,32}\\." + _U + "{32,}"),
    TokenFormat("twilio-key", "SK", _H + "{32}", exact=True),
    TokenFormat("azure-key", "&sig=", "[A-Za-z0-9%+/]{43,64}(?:=|%3[Dd])"),
    TokenFormat("digitalocean-token", "dop_v1_ doo_v1_ dor_v1_", _H + "{64,}"),
    TokenFormat("shopify-token", "shpat_ shpss_ shpca_ shppa_", _H + "{32,}"),
    TokenFormat("databricks-token", "dapi", _H + "{32}", exact=True),
    TokenFormat("vault-token", "hvs. hvb.", _A + "{20}" + _U + "{4,}"),
    TokenFormat("docker-token", "dckr_pat_", _U + "{24,}"),
    TokenFormat("atlassian-token", "ATATT3", "[A-Za-z0-9_=-]{40,}"),
    TokenFormat("age-key", "AGE-SECRET-KEY-1", "[A-Z0-9]{58,}"),
    TokenFormat(
        "api-key", "gsk_ xai- pplx- r8_ lin_api_ ntn_ sbp_ rubygems_ glsa_ nvapi- dp.pt.", _A + "{32}" + _U + "*"
    ),
    # Its first parts are unbounded, so it may not start inside a run of their characters.
    TokenFormat("jwt", "eyJ", f"{_U}{{8,}}\\.(?:{_U}*\\.){{0,2}}{_U}{{8,}}\\.{_U}*", never_after=_U),
)


def _in_base64(marker: str) -> list[str]:
    """The characters that a marker alone determines, at each of its three alignments."""
    return [
        b64encode(bytes(shift) + marker.encode()).decode()[(shift * 4 + 2) // 3 : (shift + len(marker)) * 4 // 3]
        for shift in range(3)
    ]


_PREFIXES = [prefix for each in FORMATS for prefix in each.prefixes.split()]
_MARKERS = [*(prefix[:8] for prefix in _PREFIXES if len(prefix) > 2), "PRIVATE KEY", "://"]

# Counted repetitions would multiply a prefilter's states, so this asks for little more than a prefix.
ANY_FORMAT = "|".join(
    [*(f"{re.escape(prefix)}[A-Za-z0-9_.%+/-]{{6}}" for prefix in _PREFIXES if prefix != "SK"), f"SK{_H}{{8}}"]
)
ANY_IN_BASE64 = "(?:{})[A-Za-z0-9+/_-]{{8}}".format(
    "|".join(sorted({re.sub("[+/]", "[+/_-]", part) for marker in _MARKERS for part in _in_base64(marker)}))
)
