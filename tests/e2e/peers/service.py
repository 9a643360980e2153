"""`PORT FILE`: a service behind OAuth2, with its token endpoint. The CloudEvents SDK reads each request.

It writes a line of JSON to FILE for each event, and answers 422 for one whose data is "poison".
"""

import base64
import json
import secrets
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cloudevents.core.bindings.http import HTTPMessage, from_http_event

LOGIN = "Basic " + base64.b64encode(b"weir:hush").decode()
TOKEN_SECONDS = 3
expiries, lock = {}, threading.Lock()


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body, login = self.rfile.read(int(self.headers["content-length"])), self.headers["authorization"]
        if self.path == "/token" and login == LOGIN:
            token = secrets.token_hex()
            expiries[f"Bearer {token}"] = time.monotonic() + TOKEN_SECONDS
            self.answer(200, {"access_token": token, "token_type": "Bearer", "expires_in": TOKEN_SECONDS})
        elif expiries.get(login, 0) < time.monotonic():
            self.answer(401, {"error": "invalid_client"})
        elif self.headers["content-type"] == "application/cloudevents-batch+json":
            headers = {"content-type": "application/cloudevents+json"}
            self.answer(207, [take(HTTPMessage(headers, json.dumps(it).encode())) for it in json.loads(body)])
        else:
            outcome = take(HTTPMessage(dict(self.headers), body))
            self.answer(outcome["status"], outcome)

    def answer(self, status, value):
        body = json.dumps(value).encode()
        head = f"HTTP/1.1 {status} -\r\ncontent-length: {len(body)}\r\n\r\n"
        self.wfile.write(head.encode() + body)


def take(message):
    event = from_http_event(message)
    data = event.get_data()
    if data == "poison":
        return {"id": event.get_id(), "status": 422, "reason": "it is poison"}
    line = event.get_attributes() | {"data": data.hex() if isinstance(data, bytes) else data}
    with lock, open(sys.argv[2], "a") as file:
        file.write(json.dumps(line, default=str) + "\n")
    return {"id": event.get_id(), "status": 200}


ThreadingHTTPServer.request_queue_size = 1024
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Service).serve_forever()
