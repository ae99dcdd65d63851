"""Notices and spans."""

import base64
import contextlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

from callgate.web.notifications import Slack, Webhook
from tests.support.programs import package
from tests.support.world import eventually
from tests.web.support import POLICY, SMALL, Served


def test_a_hold_is_told_once_by_several_servers_and_across_a_restart(embedded):
    got, failures, key = [], [500], bytes(range(32))

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["content-length"])), failures.pop() if failures else 200
            if status == 200:
                got.append((self.path, self.headers, body))
            self.send_response(status)
            self.end_headers()

    policy = POLICY.replace("other:", '"<!channel>":')
    with HTTPServer(("127.0.0.1", 0), Receiver) as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{receiver.server_port}"
        channels = [Webhook(f"{url}/hook", "whsec_" + base64.b64encode(key).decode()), Slack(f"{url}/slack")]
        for count in (2, 4):
            servers = [Served(embedded, policy, channels=channels) for _ in range(2)]
            with contextlib.closing(servers[0]), contextlib.closing(servers[1]):
                servers[0].hold(servers[0].gate.run("<!channel>"), {"order": f"private-{count}", "amount": 500})
                eventually(lambda count=count: len(got) >= count)
                time.sleep(0.3)
            assert len(got) == count
        receiver.shutdown()
    (_, headers, body), *_, (_, _, slack) = sorted(got, key=lambda each: each[0])
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + body
    assert headers["webhook-signature"] == "v1," + base64.b64encode(hmac.digest(key, signed, "sha256")).decode()
    assert "/#/approvals?scope=default&run=" in json.loads(body)["data"]["link"]
    assert (b"&lt;!channel&gt;" in slack, b"<!channel>" in slack, b"private" in slack + body) == (True, False, False)


def test_spans_join_the_callers_trace(embedded):
    sdk, export = package("opentelemetry.sdk.trace"), package("opentelemetry.sdk.trace.export")
    spans = package("opentelemetry.sdk.trace.export.in_memory_span_exporter").InMemorySpanExporter()
    provider = sdk.TracerProvider()
    provider.add_span_processor(export.SimpleSpanProcessor(spans))
    with contextlib.closing(Served(embedded, tracing=provider)) as served:
        with sdk.TracerProvider().get_tracer("agent").start_as_current_span("step") as step:
            embedded.call(served.gate.run("bot", id="r"), "refund", SMALL)
        headers = {"traceparent": f"00-{7:032x}-{9:016x}-01"}
        served.as_("bot", "agent").post("/api/runs/r/calls?tool=delete", json={}, headers=headers)
        eventually(lambda: len(spans.get_finished_spans()) == 2)
    assert [
        (s.parent.trace_id, s.parent.span_id, s.attributes["callgate.state"]) for s in spans.get_finished_spans()
    ] == [
        (step.context.trace_id, step.context.span_id, "succeeded"),
        (7, 9, "blocked"),
    ]
