"""Asking a service over HTTP. Anything but a small, strict JSON object with status 200 is a veto."""

import re
from abc import ABC, abstractmethod
from typing import Any

import httpx

from callgate.client.authorizers.question import Question, Veto
from callgate.errors import UsageError
from callgate.inspection.urls.hosts import kind_of
from callgate.records.payload import BadPayload, parse

MAX_ANSWER = 1024 * 1024


class Service(ABC):
    """An authorizer behind a URL. It keeps its connections, so it serves one poller at a time."""

    def __init__(self, url: str, authorization: str = "") -> None:
        self.name = type(self).__name__
        try:
            address = httpx.URL(url)
        except httpx.InvalidURL:
            address = httpx.URL()
        if address.scheme not in ("http", "https") or not address.host or address.userinfo or address.query:
            raise UsageError(f"{self.name}'s address is an http:// or https:// URL with no user, password or query")
        self._is_local = kind_of(address.host) == "loopback"
        if authorization and address.scheme == "http" and not self._is_local:
            raise UsageError(f"{self.name}'s key would cross the network in the clear: use an https:// address")
        if not re.fullmatch("([ -~]*[!-~])?", authorization):
            raise UsageError(f"{self.name}'s key has a line break, a last space or a character that is not ASCII")
        self._url = url.rstrip("/")
        # Uncompressed, so that the limit bounds memory too.
        self._headers = {"Accept": "application/json", "Accept-Encoding": "identity"}
        self._headers |= {"Authorization": authorization} if authorization else {}
        self._client: httpx.AsyncClient | None = None

    @abstractmethod
    async def __call__(self, question: Question) -> bool: ...

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    async def _post(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """No veto quotes the answer: it is another's text, and Arcade's holds the user's token."""
        if self._client is None:  # the poller bounds the time of the whole exchange
            self._client = httpx.AsyncClient(headers=self._headers, timeout=None, trust_env=not self._is_local)
        raw = bytearray()
        try:
            async with self._client.stream("POST", self._url + path, json=body, follow_redirects=False) as response:
                if response.status_code != 200:
                    raise Veto(f"{self.name} answered with HTTP status {response.status_code}")
                if response.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                    raise Veto(f"{self.name}'s answer is not application/json")
                async for chunk in response.aiter_raw():
                    raw += chunk
                    if len(raw) > MAX_ANSWER:
                        raise Veto(f"{self.name}'s answer is larger than 1 MiB")
            answer = parse(bytes(raw)).value
        except httpx.HTTPError as error:
            raise Veto(f"{self.name} could not be reached ({type(error).__name__})") from None
        except BadPayload:
            raise Veto(f"{self.name}'s answer is not strict JSON") from None
        if not isinstance(answer, dict):
            raise Veto(f"{self.name}'s answer is not a JSON object")
        return answer

    def _boolean(self, answer: dict[str, Any], field: str) -> bool:
        value = answer.get(field)
        if not isinstance(value, bool):
            raise Veto(f"{self.name}'s {field} is {'not a boolean' if field in answer else 'undefined'}")
        return value
