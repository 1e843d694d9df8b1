import asyncio
import contextlib
import datetime
import http.server
import ipaddress
import json
import queue
import ssl
import threading

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from codemode import McpAuthRequiredError, McpConnectionError, McpError, McpInputRequiredError, McpTimeoutError
from support.project import eventually
from support.servers import everything_over, free_port, modern_over_http


class Scripted(http.server.BaseHTTPRequestHandler):
    """A legacy server whose tool is named for how it answers. A number as the path is the status of every request."""

    def reply(self, status, body=b"", kind="application/json", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": kind, "Content-Length": len(body), **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.path == "/sse":
            return self.reply(200, b"event: endpoint\ndata: http://elsewhere.invalid/messages\n\n", "text/event-stream")
        if (last := self.headers["Last-Event-ID"]) and last.startswith("resume-"):
            reply = {"jsonrpc": "2.0", "id": int(last[7:]), "result": {"content": [{"type": "text", "text": "rest"}]}}
            return self.reply(200, f"data: {json.dumps(reply)}\n\n".encode(), "text/event-stream")
        return self.reply(405)

    do_DELETE = do_GET

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, name = message["method"], message.get("params", {}).get("name")
        # A request to a proxy names the whole address.
        self.path = self.path.removeprefix("http://behind-a-proxy.invalid")
        if self.path == "/moved":
            return self.reply(307, Location="/mcp")
        if self.path == "/away":
            return self.reply(307, Location=f"http://localhost:{self.server.server_port}/mcp")
        if self.path == "/late" and method == "server/discover":
            self.server.greeted.wait()
            return self.reply(401)
        if self.path == "/late":
            self.reply(400, b'{"jsonrpc": "2.0", "id": null, "error": {"code": -32022, "message": "Too old"}}')
            return self.server.greeted.set()
        if self.path == "/page":
            return self.reply(200, b"<html>Sign in</html>", "text/html")
        if self.path != "/mcp":
            return self.reply(int(self.path[1:]), b"no", "text/plain", Retry_After="7")
        if method == "server/discover" or "id" not in message:
            return self.reply(400 if "id" in message else 202)
        if method != "initialize" and self.headers["Mcp-Session-Id"] != self.server.session:
            return self.reply(404)
        self.server.seen.append(name or method)
        if name == "drop":
            return self.connection.close()
        if name in ("resume", "cut"):
            return self.reply(200, f"id: {name}-{message['id']}\nretry: 10\ndata:\n\n".encode(), "text/event-stream")
        if name == "crash":
            return self.reply(502, b"Bad gateway", "text/plain")
        result = {
            "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}},
            "tools/list": {"tools": [{"name": name} for name in ("key", "drop", "crash", "resume", "cut")]},
            "tools/call": {"content": [{"type": "text", "text": self.headers.get("X-Key", "none")}]},
        }[method]
        body = json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}).encode()
        return self.reply(200, body, Mcp_Session_Id=self.server.session)

    def log_message(self, *args):
        pass


@contextlib.contextmanager
def scripted(tls=None):
    http.server.ThreadingHTTPServer.request_queue_size = 128
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.session, server.seen, server.greeted = "one", [], threading.Event()
        server.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def web():
    with scripted() as server:
        yield server


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("403", "HTTP 403 Forbidden"),
        ("404", "HTTP 404.*Check `url`"),
        ("429", "HTTP 429.*Retry-After: 7"),
        ("500", "HTTP 500"),
        ("503", "HTTP 503"),
        ("page", "an HTML page"),
        ("away", "a redirect to http://localhost"),
    ],
)
def test_each_http_failure_is_named(configure, web, path, words):
    mcp = configure({"s": {"url": f"{web.url}/{path}"}}).sync.mcp
    with pytest.raises(McpConnectionError, match=words) as failed:
        mcp.s.key()
    [status] = mcp.list().servers
    assert (status.transport, status.status, status.error) == ("http", "error", str(failed.value))
    assert not failed.value.outcome_unknown


def test_a_refused_authorization_header_starts_no_oauth(configure, web):
    mcp = configure({"s": {"url": f"{web.url}/401", "headers": {"Authorization": "Bearer stale-token"}}}).sync.mcp
    with pytest.raises(McpAuthRequiredError, match="HTTP 401: its `Authorization` header was refused"):
        mcp.s.key()
    assert mcp.list().servers[0].auth == "notRequired"


def test_a_modern_server_that_is_slow_to_want_a_sign_in_is_not_taken_for_a_broken_one(configure, web):
    with pytest.raises(McpAuthRequiredError):
        configure({"s": {"url": f"{web.url}/late", "oauth": False}}).sync.mcp.s.key()


class StreamsForAnyMethod(http.server.BaseHTTPRequestHandler):
    """An SSE server whose route for the stream takes a POST too."""

    def do_GET(self):
        stream = queue.Queue()
        self.server.streams.append(stream)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"event: endpoint\ndata: /messages?{len(self.server.streams) - 1}\n\n".encode())
        for reply in iter(stream.get, None):
            self.wfile.write(f"data: {json.dumps(reply)}\n\n".encode())

    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/sse":
            self.server.on_stray_post(self)
            return
        if "id" in message:
            results = {
                "initialize": {"protocolVersion": "2024-11-05", "capabilities": {}},
                "tools/list": {"tools": [{"name": "work"}]},
                "tools/call": {"content": [{"type": "text", "text": "done"}]},
            }
            stream = self.server.streams[int(self.path.partition("?")[2])]
            stream.put({"jsonrpc": "2.0", "id": message["id"], "result": results[message["method"]]})
        self.send_response(202)
        self.end_headers()


def stay_silent(handler):
    handler.send_response(200)
    handler.send_header("Content-Type", "text/event-stream")
    handler.end_headers()
    handler.wfile.write(b": ping\n\n")
    handler.server.streams.append(stream := queue.Queue())
    stream.get()


def accept(handler):
    handler.send_response(202)
    handler.end_headers()


STRAY_POSTS = {
    "opens its stream": StreamsForAnyMethod.do_GET,
    "opens a silent stream": stay_silent,
    "accepts it": accept,
    "crashes": lambda handler: handler.send_error(500),
    "has no such method": lambda handler: handler.send_error(501),
    "hangs up": lambda handler: None,
}


@pytest.mark.parametrize("way", STRAY_POSTS)
def test_an_sse_server_is_reached_whatever_it_does_with_a_post_to_its_stream(configure, way):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), StreamsForAnyMethod) as server:
        server.streams, server.on_stray_post = [], STRAY_POSTS[way]
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/sse"
        try:
            mcp = configure({"found": {"url": url}, "told": {"url": url, "type": "http"}}).sync.mcp
            assert mcp.found.work().text == "done"
            if way == "opens its stream":
                with pytest.raises(McpConnectionError, match='Set "type" to "sse"'):
                    mcp.told.work()
        finally:
            server.shutdown()
            for stream in server.streams:
                stream.put(None)


def test_a_port_where_nobody_listens_is_named(configure):
    with pytest.raises(McpConnectionError, match=r"Could not reach `s` at http://127\.0\.0\.1"):
        configure({"s": {"url": f"http://127.0.0.1:{free_port()}/mcp"}}).sync.mcp.s.key()


def test_a_bad_certificate_is_named_and_a_private_authority_works(configure, tmp_path, monkeypatch):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "test")]), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(
        x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), False
    )
    pem, encoding = tmp_path / "server.pem", serialization.Encoding.PEM
    private = key.private_bytes(encoding, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    pem.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(encoding) + private)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with scripted(tls) as web:
        mcp = configure({"s": {"url": f"{web.url}/mcp"}}).sync.mcp
        with pytest.raises(McpConnectionError, match=r"certificate .* is not trusted"):
            mcp.s.key()
        monkeypatch.setenv("SSL_CERT_FILE", str(pem))
        assert mcp.s.key().text == "none"


def test_headers_follow_a_redirect_at_home_and_loopback_needs_no_proxy(configure, web, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    assert configure({"s": {"url": f"{web.url}/moved", "headers": {"X-Key": "k"}}}).sync.mcp.s.key().text == "k"


@pytest.mark.parametrize("tool", ["drop", "crash", "cut"])
def test_a_call_that_may_have_run_is_not_sent_again(configure, web, tool):
    server = configure({"s": {"url": f"{web.url}/mcp"}}).sync.mcp.s
    with pytest.raises(McpConnectionError, match="may have run") as lost:
        server[tool]()
    assert lost.value.outcome_unknown and web.seen.count(tool) == 1
    assert server.key().text == "none"


def test_a_stream_that_breaks_is_resumed_without_repeating_the_call(configure, web):
    assert configure({"s": {"url": f"{web.url}/mcp"}}).sync.mcp.s.resume().text == "rest"
    assert web.seen.count("resume") == 1


def test_the_clients_proxy_is_used(configure, web, monkeypatch):
    for name, value in {"http_proxy": web.url, "no_proxy": "elsewhere.invalid"}.items():
        monkeypatch.setenv(name, value)
    assert configure({"s": {"url": "http://behind-a-proxy.invalid/mcp"}}).sync.mcp.s.key().text == "none"


def test_an_event_stream_cannot_send_our_messages_to_another_host(configure, web):
    with pytest.raises(McpError, match="another host"):
        configure({"s": {"url": f"{web.url}/sse", "type": "sse"}}).sync.mcp.s.key()


async def test_an_expired_session_is_renewed_once(configure, web):
    server = configure({"s": {"url": f"{web.url}/mcp"}}).mcp.s
    await server.key()
    web.session = "two"
    await asyncio.gather(*(server.key() for _ in range(20)))
    assert (web.seen.count("initialize"), web.seen.count("key")) == (2, 21)


@pytest.mark.parametrize("transport", ["streamableHttp", "sse"])
def test_a_restarted_server_is_reconnected_to(configure, transport):
    port = free_port()
    with everything_over(transport, port) as url:
        mcp = configure({"s": {"url": url}}).sync.mcp
        assert mcp.s.echo("one").text == "Echo: one"
    with everything_over(transport, port):
        assert mcp.s.echo("two").text == "Echo: two"


async def test_over_http_simultaneous_legacy_questions_find_their_calls(configure):
    with everything_over("streamableHttp") as url:
        server = configure({"s": {"url": url}}).mcp.s
        asked = await asyncio.gather(*(server.trigger_elicitation_request() for _ in "ab"), return_exceptions=True)
        answers = [
            {it.requests[0].id: {"action": "accept", "content": {"name": name}}}
            for it, name in zip(asked, ("Ann", "Bo"), strict=True)
        ]
        results = await asyncio.gather(*(it.retry(given) for it, given in zip(asked, answers, strict=True)))
        assert "Ann" in results[0].text and "Bo" in results[1].text


def test_the_modern_era_over_http(configure):
    with modern_over_http() as url:
        agent = configure({"s": {"url": url}}).sync
        server = agent.mcp.s
        assert agent.servers["s"].info().protocol_version == "2026-07-28" and agent.servers["s"].ping()
        assert server.add("1", 2).data == 3
        assert server.work.with_options(timeout_ms=1000)(steps=15, seconds=1.5).text == "done"
        with pytest.raises(McpTimeoutError):
            server.work.with_options(timeout_ms=300)(steps=1, seconds=60)
        eventually(lambda: "cancelled" in server.history().data)
        with pytest.raises(McpInputRequiredError) as asked:
            server.book("Oslo")
        assert asked.value.retry({asked.value.requests[0].id: {"action": "decline"}}).text == "decline"
        assert agent.connect(url).add(2, 2).data == 4
    with pytest.raises(McpError):
        server.add(1, 2)
    assert agent.servers["s"].ping() is False
