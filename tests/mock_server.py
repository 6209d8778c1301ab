"""An OpenAI-compatible server whose answers and faults a test sets."""

import json
from http.server import BaseHTTPRequestHandler

import torch

KEY = "sk-made-up-for-this-test"


class Mock(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.seen.append(body)
        fault = server.fault(body)
        if fault == "drop":
            return self.connection.close()
        status, reply = fault or (200, self.chat(body) if "messages" in body else self.complete(body))
        content = json.dumps(reply).encode()
        self.send_response(status)
        for header in (("Content-Type", "application/json"), ("Content-Length", len(content)), ("Retry-After", "0.01")):
            self.send_header(*header)
        self.end_headers()
        return self.wfile.write(content)

    def chat(self, body):
        message = {"role": "assistant", "content": self.server.answer(body["messages"][-1]["content"])}
        counted = min(self.server.context, len(str(body["messages"])))
        return {
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": counted},
        }

    def complete(self, body):
        choices = []
        for index, text in enumerate(body["prompt"] if isinstance(body["prompt"], list) else [body["prompt"]]):
            logprobs = {"content": [{"token": "x", "logprob": -1.0}]}
            if lm := self.server.lm:
                ids = lm.encoder.tokenizer.encode(text)
                scores = (
                    lm.model(torch.tensor([ids])).logits[0, :-1].log_softmax(-1)[range(len(ids) - 1), ids[1:]].tolist()
                )
                logprobs = {
                    "tokens": [*map(lm.encoder.tokenizer.decode, ids), "x"],
                    "token_logprobs": [None, *scores, -9.0],
                }
            choices.insert(0, {"index": index, "text": "x", "logprobs": logprobs})
        return {"choices": choices}
