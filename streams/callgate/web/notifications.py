"""Notifies people that a call is held. A notice names the call and links to it, and never holds a value."""

import hmac
import json
import logging
import threading
import time
from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from hashlib import sha256
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

import httpx

from callgate.audit.index import CallRow
from callgate.errors import CallgateError, UsageError
from callgate.log.sqlite.database import Database
from callgate.records.times import SECOND, rfc3339
from callgate.web.log_watcher import LogWatcher

_TIMEOUT = 10
# Whoever sends a notice has it to themselves for this long. If they die meanwhile, another server sends it.
_LEASE = 60
_SCHEMA = ("CREATE TABLE notices (id TEXT PRIMARY KEY, due, attempts, expires) WITHOUT ROWID",)
_SENT = 2**62

logger = logging.getLogger("callgate")


@dataclass(frozen=True)
class Webhook:
    """A channel that posts JSON, signed as the Standard Webhooks specification says."""

    url: str = field(repr=False)
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        _check(self.url, "webhook")
        try:
            if len(self._key) >= 24:
                return
        except ValueError:
            pass
        raise UsageError("a webhook needs CALLGATE_WEBHOOK_SECRET, such as whsec_$(openssl rand -base64 32)")

    @property
    def _key(self) -> bytes:
        return b64decode(self.secret.strip().removeprefix("whsec_"), validate=True)

    def request(self, id: str, call: CallRow, link: str) -> tuple[bytes, dict[str, str]]:
        data = {"scope": call.scope, "runId": call.run, "callId": call.id, "tool": call.tool, "hold": call.hold}
        data |= {"principal": call.principal, "deadline": rfc3339(call.deadline), "link": link}
        body = json.dumps({"type": "call.held", "timestamp": rfc3339(call.time), "data": data}).encode()
        now = str(int(time.time()))
        signature = b64encode(hmac.digest(self._key, f"{id}.{now}.".encode() + body, "sha256")).decode()
        return body, {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}


@dataclass(frozen=True)
class Slack:
    """An incoming webhook. Names go only into plain text, where they can neither mention, link nor format."""

    url: str = field(repr=False)

    def __post_init__(self) -> None:
        _check(self.url, "Slack")

    def request(self, id: str, call: CallRow, link: str) -> tuple[bytes, dict[str, str]]:
        text = escape(f"{call.principal} asks to run {call.tool} in {call.scope}", quote=False)
        until = f"<!date^{call.deadline // SECOND}^{{date_short_pretty}} {{time}}|{rfc3339(call.deadline)}>"
        action = f"<{escape(link, quote=False)}|Review the call> before {until}"
        blocks: list[dict[str, Any]] = [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}},
            {"type": "section", "text": {"type": "mrkdwn", "text": action, "verbatim": True}},
        ]
        return json.dumps({"text": text, "mrkdwn": False, "blocks": blocks, "unfurl_links": False}).encode(), {}


Channel = Webhook | Slack


class Notifier:
    """Sends a notice of each hold to one channel, and retries until it is accepted.

    The record of sent notices is kept apart from the index, so neither a restart nor a rebuild sends one again.
    """

    def __init__(self, watcher: LogWatcher, folder: Path, url: str, channel: Channel) -> None:
        self._watcher, self._url, self._channel = watcher, url, channel
        self._db = Database(folder / "notices.db", 1, _SCHEMA)
        self._due: dict[str, float] = {}
        self._wake = threading.Event()
        watcher.listeners.append(self._wake.set)

    def run(self) -> None:
        with httpx.Client(timeout=_TIMEOUT) as client:
            while not self._watcher.stopping.is_set():
                try:
                    if self._watcher.caught_up.is_set():  # half-way through a rebuild, old calls look held
                        self._round(client)
                except CallgateError as error:
                    logger.error("cannot send notices: %s", error)
                self._wake.wait(1)
                self._wake.clear()
        self._db.close()

    def _round(self, client: httpx.Client) -> None:
        connection = self._watcher.connection
        where = "state = 'held' AND deadline > ? AND ? IN ('', scope)"
        calls = self._watcher.history.index.select(
            CallRow, where, connection.transport.now(), connection.credentials.scope
        )
        about = f"{connection.trust.deployment.hex()} {self._channel.url}"
        held = {"msg_" + sha256(f"{about} {c.partition} {c.hold}".encode()).hexdigest()[:32]: c for c in calls}
        self._due = {id: self._due.get(id, 0) for id in held}
        for id, call in held.items():
            if (
                self._due[id] <= time.time()
                and not self._watcher.stopping.is_set()
                and (attempt := self._take(id, call))
            ):
                self._due[id] = _SENT if self._send(client, id, call) else time.time() + min(2 ** (attempt - 1), 300)
                with self._db:
                    self._db.execute("UPDATE notices SET due = ? WHERE id = ?", (self._due[id], id))

    def _take(self, id: str, call: CallRow) -> int:
        """Lease the notice, and return the number of this attempt. Returns 0 if it is sent, leased or not yet due."""
        now, db = time.time(), self._db
        with db:
            due, attempts = db.execute("SELECT due, attempts FROM notices WHERE id = ?", (id,)).fetchone() or (0, 0)
            if due > now:
                self._due[id] = due if due == _SENT else now + 1
                return 0
            # One of several approvals can move the deadline, so the record outlives it by far.
            db.execute("DELETE FROM notices WHERE expires < ?", (now - 90 * 86400,))
            db.execute(
                "REPLACE INTO notices VALUES (?, ?, ?, ?)", (id, now + _LEASE, attempts + 1, call.deadline / SECOND)
            )
        return int(attempts + 1)

    def _send(self, client: httpx.Client, id: str, call: CallRow) -> bool:
        link = f"{self._url}/#/approvals?{urlencode({'scope': call.scope, 'run': call.run, 'call': call.id})}"
        body, headers = self._channel.request(id, call, link)
        try:
            response = client.post(
                self._channel.url, content=body, headers={"Content-Type": "application/json", **headers}
            )
            if response.is_success:
                return True
            fault = f"status {response.status_code}"
        except httpx.HTTPError as error:
            fault = type(error).__name__  # its text may hold the address, which is a secret
        logger.warning("a %s notice failed (%s), and will be sent again", type(self._channel).__name__, fault)
        return False


def _check(url: str, what: str) -> None:
    try:
        if urlsplit(url).scheme in ("http", "https") and httpx.URL(url).host:
            return
    except (ValueError, httpx.InvalidURL):
        pass
    raise UsageError(f"the {what} address must be an http or https URL")
