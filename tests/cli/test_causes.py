"""When a server is down, the first line of what we say names the cause."""

import http.server
import shutil
import sys
import threading

import pytest

from codemode import McpAuthRequiredError

# It goes on talking after its error, for longer than the lines that are quoted.
DEEP = """import atexit, sys
atexit.register(print, "closing\\n" * 50, file=sys.stderr)
raise KeyError("no such table")"""


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"command": shutil.which("node"), "args": ["missing.js"]}, "Error: Cannot find module"),
        ({"command": sys.executable, "args": ["-c", DEEP]}, "KeyError: 'no such table'"),
    ],
)
def test_a_crash_at_the_start_is_named_first(shared_project, entry, cause):
    [server] = shared_project.write({"s": entry}).json("servers", "list", "--check", code=None)["servers"]
    assert cause in server["error"].partition("Its last words")[0]


def test_doctor_finds_a_missing_script(shared_project):
    (shared_project.folder / "there.py").touch()
    servers = {name: {"command": sys.executable, "args": ["-u", f"{name}.py", "out.js"]} for name in ("there", "gone")}
    findings = shared_project.write(servers).json("doctor", code=2)
    assert [found["subject"] for found in findings if found["level"] == "problem"] == ["server gone"]


def test_a_script_whose_interpreter_has_gone_is_not_called_missing(shared_project):
    script = shared_project.folder / "moved"
    script.write_text("#!/nowhere/python\n")
    script.chmod(0o755)
    [server] = shared_project.write({"s": {"command": str(script)}}).json("servers", "list", "--check", code=None)[
        "servers"
    ]
    assert "its program exists, but the interpreter" in server["error"]


@pytest.mark.parametrize("more", [{}, {"oauth": False}])
@pytest.mark.parametrize(
    ("query", "headers", "place"),
    [("", {"X-API-Key": "wrong-key"}, "`X-API-Key` header"), ("?api_key=wrong-key", {}, "`url`")],
)
def test_a_refused_key_is_not_called_a_missing_sign_in(configure, query, headers, place, more):
    class Refuses(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_error(401)

        do_GET = do_POST

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Refuses) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        entry = {"url": f"http://127.0.0.1:{server.server_port}/mcp{query}", "headers": headers, **more}
        with pytest.raises(McpAuthRequiredError, match=f"the key in its {place} was refused"):
            configure({"s": entry}).sync.mcp.s.tools()
        server.shutdown()
