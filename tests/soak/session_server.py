"""A legacy server on Streamable HTTP whose sessions all expire when the file $SESSION changes."""

import http.server
import json
import os
from pathlib import Path

from unruly_wire import append


class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, session = message["method"], Path(os.environ["SESSION"]).read_text()
        if "id" not in message or method == "server/discover":
            return self.send_error(400) if "id" in message else self.answer(202, b"", session)
        if method != "initialize" and self.headers["Mcp-Session-Id"] != session:
            return self.send_error(404)
        result = {"protocolVersion": "2025-11-25", "tools": [{"name": "write"}]}
        if method == "tools/call":
            row = message["params"]["arguments"]["row"]
            append(os.environ["LEDGER"], f"write {row}\n".encode())
            result = {"content": [{"type": "text", "text": row}]}
        return self.answer(200, json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode(), session)

    def answer(self, status, body, session):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", session)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Server(http.server.ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *args):
        """Clients hang up in mid-request here all the time."""


Server(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
