"""Half an emoji passes through the proxy unchanged, and what cannot pass leaves nobody waiting."""

import json
import random

import pytest

from callgate.mcp import jsonrpc, rawjson, stdin
from tests.mcp.support import MAY_HAVE_RUN, Lab, response_in, said, settled
from tests.support.world import eventually

CUT = "cut \ud83d"
UNREADABLE = [b"[" * 600 + b"]" * 600, b"[" * 5000 + b"]" * 5000, b"NaN", b'"\xff"', b'{"id":1,"id":2}']


@pytest.fixture
def lab(embedded):
    with Lab(embedded) as made:
        yield made


@pytest.fixture(params=["stdio", "http", "stdio to http"])
def proxy(request, lab):
    if request.param == "stdio":
        return lab.stdio()
    url = lab.http()
    if request.param == "http":
        return lab.client(url).connect()
    header = f"Authorization: {lab.token()['authorization']}"
    return lab.stdio("--header", header, server=["--url", url])


def send(proxy, raw):
    """Gives the response, where there is one to wait for."""
    if hasattr(proxy, "http"):
        return response_in(proxy.http.post(proxy.url, content=raw, headers=proxy.session))
    return proxy.raw(raw) if b'"method"' in raw else proxy.send(raw)


def test_half_an_emoji_passes_and_what_is_unreadable_gets_an_answer(lab, proxy):
    result = proxy.call("echo", how="repeat", to=CUT)["result"]
    assert result == {"content": [{"type": "text", "text": f"{CUT} [masked]"}], CUT: 1}
    assert json.loads(lab.received()[0])["params"]["arguments"]["to"] == CUT
    refused = proxy.message("tools/call", name=CUT) | {"id": CUT}
    assert send(proxy, json.dumps(refused).encode())["id"] == CUT

    for value in UNREADABLE:
        request = b'{"method":"tools/call","params":{"name":"echo","arguments":{"a":%s}},"jsonrpc":"2.0","id":7}'
        response = send(proxy, request % value)
        assert (response["id"], response["error"]["code"]) == (7, jsonrpc.PARSE_ERROR)
    assert len(lab.received()) == 1

    send(proxy, b'{"result":{"n":NaN},"jsonrpc":"2.0","id":"asked"}')
    assert "error" in json.loads(eventually(lambda: lab.received("asked"))[0])
    assert said(proxy.call("echo", how="bad-request")) == "done"
    eventually(lambda: len(lab.received("error")) == 2)


def test_a_result_that_cannot_be_read_is_unknown_at_once_and_never_failed(lab):
    proxy, hows = lab.stdio(), ["deep", "nan", "bytes", "twins", "unparsed"]
    assert [said(proxy.call("echo", how=how)) for how in hows] == [MAY_HAVE_RUN] * len(hows)
    settled(lab.world, [("echo", "unknown")] * len(hows))


def test_the_id_at_the_end_of_a_line_past_the_limit_is_found(monkeypatch):
    monkeypatch.setattr(jsonrpc, "MAX_MESSAGE", 10_000)
    lines = stdin.LineSplitter((received := []).append, jsonrpc.MAX_MESSAGE)
    for chunk in (b'{"method":"ping","params":{"id":1,"a":"', *[b"x" * 9000] * 9, b'"},"id":7,"jsonrpc":"2.0"}\n'):
        lines.feed(chunk)
    with pytest.raises(jsonrpc.MalformedMessage, match="larger") as refusal:
        jsonrpc.read(received[0])
    assert (refusal.value.id, refusal.value.kind) == (7, "request")


def test_parts_are_found_and_replaced_as_a_parser_would():
    chance = random.Random(1)

    def text():
        return "".join(chance.choices(['"', "\\", "\ud83d ", "😀", " ", "}", ",", ":", "\\ud83d", "1"], k=3))

    def value(depth):
        if not depth:
            return chance.choice([text(), 1, -1.5, None, [], {}])
        return chance.choice([[value(depth - 1) for _ in range(3)], {f"{text()}{n}": value(depth - 1) for n in "12"}])

    for _ in range(300):
        whole = {text(): value(2), "list": [value(1), value(0)], "id": text(), "z": value(0)}
        raw = json.dumps(whole, indent=chance.choice([None, 1]), separators=(" , ", " : ")).encode()
        assert rawjson.compact(raw) == json.dumps(whole, separators=(",", ":")).encode()
        assert list(map(json.loads, rawjson.items(rawjson.member(raw, "list")))) == whole["list"]
        assert rawjson.outline(raw)["id"] == whole["id"]
        for name in ("list", "new"):
            assert json.loads(rawjson.with_member(raw, name, b"0")) == whole | {name: 0}
