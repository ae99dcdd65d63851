"""A scripted model on loopback, which speaks OpenAI's two APIs and Anthropic's and keeps the requests that it got."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Provider(ThreadingHTTPServer):
    """It answers each request with the next of `calls`, a tool and its arguments, and then with "done"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls, self.requests, self.url = [], [], f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.requests.append(request := json.loads(self.rfile.read(int(self.headers["content-length"]))))
        name, args = self.server.calls.pop(0) if self.server.calls else (None, None)
        api = _responses if "responses" in self.path else _chat if "completions" in self.path else _messages
        id = f"call_{len(self.server.requests)}"
        answer = {"id": id, "model": request["model"]} | api(id, name, args)
        body, kind = json.dumps(answer), "application/json"
        if request.get("stream"):  # only chat completions are streamed
            answer["choices"][0]["delta"] = answer["choices"][0].pop("message")
            chunk = json.dumps(answer | {"object": "chat.completion.chunk"})
            body, kind = f"data: {chunk}\n\ndata: [DONE]\n\n", "text/event-stream"
        self.send_response(200)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def _chat(id, name, args):
    call = {"index": 0, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}
    message = {"role": "assistant"} | ({"content": None, "tool_calls": [call]} if name else {"content": "done"})
    choice = {"index": 0, "message": message, "finish_reason": "tool_calls" if name else "stop"}
    return {"object": "chat.completion", "created": 1, "choices": [choice]}


def _responses(id, name, args):
    call = {"type": "function_call", "call_id": id, "name": name, "arguments": json.dumps(args)}
    text = {"type": "output_text", "text": "done", "annotations": []}
    item = call if name else {"type": "message", "role": "assistant", "content": [text]}
    output = [item | {"id": f"item_{id}", "status": "completed"}]
    return {"object": "response", "created_at": 1, "status": "completed", "output": output}


def _messages(id, name, args):
    block = {"type": "tool_use", "id": id, "name": name, "input": args} if name else {"type": "text", "text": "done"}
    return {
        "type": "message",
        "role": "assistant",
        "content": [block],
        "stop_reason": "tool_use" if name else "end_turn",
        "usage": {"input_tokens": 1, "output_tokens": 1},
    }
