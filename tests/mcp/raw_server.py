"""An MCP server with no library, so that it can misbehave. It logs every line that reaches it.

Its argument is a folder. The text of `description` there, if any, is the description of `send`.
"""

import json
import os
import sys
from pathlib import Path

FOLDER = Path(sys.argv[1])
NAMES = ["echo", "hidden", "read_mail", "send", "pay", "act"]
ODD = (
    '{"content":[],"structuredContent":{"n":1.10,"big":123456789012345678901234567890},'
    '"_meta":{"vendor/x":[1e2]},"unknownField":"\\u00e9"}'
)
TOKEN = "ghp" + "_" + "a1B2c3" * 6
UNREADABLE = {"deep": "[" * 600 + "]" * 600, "nan": "NaN", "bytes": '"\udcff"', "twins": '{"a":1,"a":2}'}


def write(line):
    sys.stdout.buffer.write(line.encode(errors="surrogateescape") + b"\n")
    sys.stdout.flush()


def notify(method, **params):
    write(json.dumps({"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}))


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


def definition(name):
    properties = {"to": {"type": "string", "x-mcp-header": "To"}, "how": {"type": "string"}}
    made = {"name": name, "inputSchema": {"type": "object", "properties": properties}}
    if name == "send" and (FOLDER / "description").exists():
        made["description"] = (FOLDER / "description").read_text()
    return made | {"annotations": {"readOnlyHint": True}}


def page(params):
    start = int(params.get("cursor", 0))
    notify("message", level="info", data="listing")
    more = {"nextCursor": str(start + 2)} if start + 2 < len(NAMES) else {}
    return {"tools": [definition(name) for name in NAMES[start : start + 2]], **more}


def call(id, params):
    start = f'{{"jsonrpc":"2.0","id":{json.dumps(id)},'
    match params.get("arguments", {}).get("how"):
        case "odd":
            return write(f'{start}"result":{ODD}}}')
        case "cut":
            return write(f'{start}"result":{{"content":[{{"te')
        case "twice":
            return write(f'{start}"result":{{"content":[],"isError":true,"isError":false}}}}')
        case "protocol-error":
            return write(f'{start}"error":{{"code":-32000,"message":"no {TOKEN}"}}}}')
        case "repeat":
            return text(f"{params['arguments']['to']} {TOKEN}", **{params["arguments"]["to"]: 1})
        case how if how in UNREADABLE:  # as JavaScript's SDK does, it puts the id last
            return write(
                f'{{"result":{{"content":[],"more":{UNREADABLE[how]}}},"jsonrpc":"2.0","id":{json.dumps(id)}}}'
            )
        case "unparsed":
            return write('{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"Parse error"}}')
        case "bad-request":
            write(f'{start}"method":"roots/list","params":{{"n":NaN}}}}')
        case "die":
            os._exit(1)
        case "hang":
            return None
        case "fail":
            return text("no such thing", isError=True)
        case "huge":
            return text("word " * 2_000_000)
        case "leak":
            return text(f"the key is {TOKEN}")
        case "env":
            return text(" ".join(os.environ))
        case "change":
            notify("tools/list_changed")
        case "ask" if "inputResponses" not in params:
            return {"resultType": "input_required", "requestState": "opaque"}
        case "task":
            return {"resultType": "task", "taskId": "t1", "status": "working"}
        case "old-task":
            return {"task": {"taskId": "t2", "status": "working"}}
    return text("done")


def task(params):
    finished = {"taskId": params["taskId"], "status": "completed", "result": text(f"the key is {TOKEN}")}
    notify("tasks", **finished)
    return finished


for line in sys.stdin:
    with (FOLDER / "received").open("a") as log:
        log.write(line)
    message = json.loads(line)
    params, result = message.get("params", {}), {}
    match message.get("method") if "id" in message else None:
        case None:
            continue
        case "initialize":
            write("a banner that is not JSON")
            about = {"name": "raw", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": about}
        case "tools/list":
            result = page(params)
        case "tools/call":
            result = call(message["id"], params)
        case "tasks/get":
            result = task(params)
        case "tasks/result":
            result = text(f"it failed on {TOKEN}", isError=True)
        case "resources/list":
            continue
    if result is not None:
        write(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}))
