"""Config entries for the servers that the tests run."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest

from support.project import eventually
from support.system import WINDOWS

HERE = Path(__file__).parent
NODE_MODULES = HERE.parent / "node" / "node_modules"
# There is no TLS on loopback, and loading the authorities would take most of the time of a request.
PLAIN = {"trust_env": False, "verify": False, "timeout": 30}


def unruly(*flags, **entry):
    """The hand-written legacy server, which misbehaves on request and starts in a few milliseconds."""
    return {"command": sys.executable, "args": ["-S", str(HERE / "unruly_server.py"), *map(str, flags)], **entry}


def crm(*flags, **entry):
    """The hand-written server for jobs."""
    return {"command": sys.executable, "args": ["-S", str(HERE / "crm_server.py"), *map(str, flags)], **entry}


def quickly(script, *args):
    return [sys.executable, str(HERE / "quickly.py"), str(script), *map(str, args)]


def sdk_server(script, *args, **entry):
    command, *args = quickly(script, *args)
    return {"command": command, "args": args, **entry}


def modern(**entry):
    """A server built on the Python SDK."""
    return sdk_server(HERE / "modern_server.py", **entry)


def npm(name, *args, **entry):
    """`everything`, `filesystem` or `memory`."""
    script = NODE_MODULES / "@modelcontextprotocol" / f"server-{name}" / "dist" / "index.js"
    if not (shutil.which("node") and script.exists()):
        pytest.skip("needs Node, and the packages that `make test` installs with it")
    return {"command": shutil.which("node"), "args": [str(script), *map(str, args)], **entry}


def pypi(name, *args):
    if WINDOWS:
        # There is no `make` to install it, so uvx does.
        words = ["--python", sys.executable, f"{name}==2026.10.19", *map(str, args)]
        inherited = [variable for variable in os.environ if variable.startswith("UV_")]
        return {"command": shutil.which("uvx"), "args": words, "inheritEnv": inherited}
    program = Path(sys.prefix) / name / "bin" / name
    if not program.exists():
        pytest.skip(f"needs {name}, which `make test` installs")
    return {"command": str(program), "args": list(map(str, args))}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def serving(command, port, env=None):
    """Run `command` for as long as the block, which starts once it listens on `port`."""
    variables = {**os.environ, "PORT": str(port), **(env or {})}
    with subprocess.Popen(list(map(str, command)), env=variables, stdout=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: process.poll() is not None or listens(port), 60)
            assert process.poll() is None, f"{command} exited"
            yield process
        finally:
            process.kill()
    # Windows closes a killed process's sockets a moment after it has gone.
    eventually(lambda: not (WINDOWS and listens(port)))


@contextlib.contextmanager
def everything_over(transport, port=None):
    """server-everything on loopback, as "streamableHttp" or "sse". Gives its URL."""
    entry, port = npm("everything", transport), port or free_port()
    with serving([entry["command"], "--require", HERE / "loopback.cjs", *entry["args"]], port):
        yield f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"


@contextlib.contextmanager
def crm_over_http(*flags, port=None):
    entry = crm(*flags, "--http", port := port or free_port())
    with serving([entry["command"], *entry["args"]], port):
        yield f"http://127.0.0.1:{port}/mcp"


@contextlib.contextmanager
def modern_over_http(port=None):
    port = port or free_port()
    with serving(quickly(HERE / "modern_server.py", "http"), port):
        yield f"http://127.0.0.1:{port}/mcp"


class Guarded:
    def __init__(self, port):
        self.base = f"http://127.0.0.1:{port}"
        self.url = f"{self.base}/mcp"

    def control(self, **changes):
        return httpx2.post(f"{self.base}/control", json=changes, **PLAIN).json()

    def count(self, what):
        return self.control()["counts"].get(what, 0)


@contextlib.contextmanager
def guarded():
    """A server that needs a sign-in, with its authorization server."""
    port = free_port()
    with serving(quickly(HERE / "guarded_server.py"), port):
        yield Guarded(port)


def browse(url, follow=True):
    return httpx2.get(url, follow_redirects=follow, **PLAIN)
