"""A server over HTTP that breaks off, forgets or refuses."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from callgate.errors import UsageError
from callgate.mcp import tool_listing
from callgate.mcp.jsonrpc import make
from callgate.mcp.upstream import NotSent, ServerFailed
from callgate.mcp.upstream_http import HttpServer

EVENTS = "text/event-stream"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.headers["last-event-id"] == "e1":
            self.reply(200, EVENTS, 'data: {"jsonrpc":"2.0",\r\ndata: "id":1,"result":{"resumed":true}}\r\n\r\n')
        else:
            self.reply(405)

    def do_DELETE(self):
        self.reply(200)

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append((message["method"], self.headers["mcp-session-id"]))
        answer = json.dumps({"jsonrpc": "2.0", "id": message.get("id"), "result": {"protocolVersion": "2025-11-25"}})
        self.reply(
            *{
                "breaks-off": (200, EVENTS, "id: e1\nretry: 1\ndata:\n\n"),
                "vanishes": (200, EVENTS, "data: {"),
                "forgets": (404,),
                "redirects": (307,),
                "tools/list": (401, "text/html", "<p>Sign in"),
            }.get(message["method"], (200, "application/json", answer))
        )

    def reply(self, status, kind="text/plain", body=""):
        self.send_response(status)
        for name, text in {"content-type": kind, "mcp-session-id": "s", "location": "/elsewhere"}.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def test_each_failure_says_whether_the_request_may_have_arrived():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        http.seen, url = [], f"http://127.0.0.1:{http.server_port}/"
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        with pytest.raises(UsageError, match="HTTP 401"):
            tool_listing.list_tools(None, url)

        async def use():
            server = HttpServer(url)

            async def ask(method):
                try:
                    return (await server.request(make(id=1, method=method), server.unsolicited)).result
                except ServerFailed as failure:
                    return type(failure)

            await ask("initialize")
            assert await ask("breaks-off") == {"resumed": True}
            assert [await ask(each) for each in ("vanishes", "redirects", "forgets")] == [
                ServerFailed,
                ServerFailed,
                NotSent,
            ]
            await ask("ping")
            assert http.seen[-3:] == [("initialize", None), ("notifications/initialized", "s"), ("ping", "s")]
            http.shutdown()
            http.server_close()
            assert await ask("ping") is NotSent
            await server.close()

        asyncio.run(use())
