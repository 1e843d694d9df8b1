"""Clients and daemons of different versions."""

import contextlib
import hashlib
import json
import os
import socket
import struct
import sys

import pytest

import codemode
from support.project import alive
from support.servers import unruly

pytestmark = pytest.mark.cold
CALL = "from codemode import agent; print(agent.sync.mcp.s.pid().text)"


def client_of(version):
    """A program that loaded that version, and has other code on disk by now."""
    return f"""
import codemode, sys
from codemode import agent
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] == "codemode" and "__version__" in vars(module):
        module.__version__ = {version!r}
{CALL}"""


@contextlib.contextmanager
def first_release(project):
    """Speaks as version 0.1.0 does, at the place where it looks. These bytes never change."""

    def digest(path):
        return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]

    address = f"{project.home}/state/daemons/{digest(project.config)}/socket"
    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as replies:
        sock.connect(address if len(address) <= 100 else f"/tmp/codemode-{os.getuid()}/{digest(address)}")

        def ask(operation, data=None):
            head = json.dumps([1, operation, data, []]).encode()
            sock.sendall(struct.pack("!II", len(head), 0) + head)
            size, _ = struct.unpack("!II", replies.read(8))
            return json.loads(replies.read(size))[1:3]

        yield ask


def test_the_first_release_is_told_to_restart_by_the_daemon_that_it_started(project):
    project.write({}).run([sys.executable, "-P", "-m", "codemode_daemon", project.config])
    daemon = project.daemon_pid
    with first_release(project) as ask:
        assert ask("hello", {"version": "0.1.0"}) == ["result", {"version": codemode.__version__}]
        kind, error = ask("stop", {"if_idle": True})
        assert (kind, error["type"], error["fields"]) == ("error", "McpConnectionError", {})
        assert "Restart the kernel" in error["message"]
    with first_release(project) as ask:
        assert ask("status")[1]["pid"] == daemon
        assert ask("stop") == ["result", True]


@pytest.mark.parametrize("version", ["0.1.0", "0.1.99rc1"])
def test_an_older_client_leaves_an_idle_daemon_alone(project, version):
    project.write({"s": unruly()}).cli("daemon", "start")
    daemon = project.daemon_pid
    assert "Restart the kernel" in project.python(client_of(version), code=1).stderr
    assert project.daemon_pid == daemon


def test_a_newer_client_replaces_only_an_idle_daemon_and_only_once(project):
    agent = project.write({"s": unruly()}).agent()
    agent.sync.mcp.list()
    daemon = project.daemon_pid
    assert "codemode daemon stop" in project.python(client_of("0.100.0"), code=1).stderr
    assert project.daemon_pid == daemon
    agent.sync.close()
    # The replacement is of our version again, as after a downgrade.
    assert "Restart the kernel" in project.python(client_of("0.100.0"), code=1).stderr
    assert not alive(daemon) and project.cli("daemon", "logs").stdout.count(" serves ") == 2
