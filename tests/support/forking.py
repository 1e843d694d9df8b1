"""Starts daemons and commands by forking a process that has done their imports, which are most of their cost.

Each is still a real process that runs the real program, with its own variables, folder and streams. A test of how a
program starts takes the marker `cold`, and gets a new Python as a user does. So does every test outside Linux.
"""

import contextlib
import gc
import importlib
import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from codemode.system import detaching

# The address of the fork server, while one is in use.
ADDRESS = "TEST_FORK_SERVER"
PRELOADED = (
    "codemode_daemon.lifetime",
    "codemode.cli.main",
    "codemode.client.control",
    "codemode.client.session",
    "codemode.results.tool_result",
    "jsonschema",
    "jupyter_client.asynchronous.client",
    "keyring",
    "mcp.client.oauth",
    "nbformat",
    "psutil",
    "watchfiles",
)
# These are read when Python starts or on import, so a fork would not see another value.
READ_AT_START = re.compile(r"PYTHON(?!_KEYRING)|LC_|LANG|CODEMODE_LIMITS$|CODEMODE_OPEN_BLOCK")
start_cold = detaching.start_detached


def read_at_start(env):
    return {name: value for name, value in env.items() if READ_AT_START.match(name)}


VARIABLES_OF_THE_SERVER = read_at_start(os.environ)


def can_fork(env):
    return ADDRESS in env and read_at_start(env) == VARIABLES_OF_THE_SERVER


@contextlib.contextmanager
def fork_server():
    """Run a fork server for the block, and give its address."""
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address := f"{folder}/socket")
        listener.listen(64)
        # The last argument is room for each fork's own command line.
        command = [sys.executable, "-P", __file__, str(listener.fileno()), "_" * 8192]
        with subprocess.Popen(command, pass_fds=[listener.fileno()], stdin=subprocess.DEVNULL) as server:
            try:
                yield address
            finally:
                server.kill()


def run(module, arguments, *, env, cwd, stdin=b"", timeout_s=None):
    """`python -m module arguments`, in a fork. Gives its exit code, stdout and stderr."""
    ours, theirs = [], []
    for is_input in (True, False, False):
        read_end, write_end = os.pipe()
        ours.append(write_end if is_input else read_end)
        theirs.append(read_end if is_input else write_end)
    with socket.socket(socket.AF_UNIX) as sock, sock.makefile("rb") as replies, ThreadPoolExecutor(3) as threads:
        sock.connect(env[ADDRESS])
        socket.send_fds(sock, [b"."], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        sock.sendall(json.dumps([module, arguments, dict(env), str(cwd)]).encode() + b"\n")
        pid = int(replies.readline())
        threads.submit(write_all, ours[0], stdin)
        outputs = [threads.submit(read_all, descriptor) for descriptor in ours[1:]]
        try:
            sock.settimeout(timeout_s)
            code = int(replies.readline())
        except BaseException:
            os.kill(pid, signal.SIGKILL)
            raise
        return code, *(output.result() for output in outputs)


def write_all(descriptor, data):
    with contextlib.suppress(BrokenPipeError), open(descriptor, "wb") as pipe:
        pipe.write(data)


def read_all(descriptor):
    with open(descriptor, "rb") as pipe:
        return pipe.read()


def start_detached(arguments, *, cwd=None, env=None, timeout_s=None, **others):
    """Stands in for the function of this name in codemode, and forks where that starts a daemon."""
    if "codemode_daemon" not in arguments or not can_fork(env):
        return start_cold(arguments, cwd=cwd, env=env, timeout_s=timeout_s, **others)
    _, stdout, stderr = run("codemode_daemon", [arguments[-1]], env=env, cwd=cwd, timeout_s=timeout_s)
    return (stdout + stderr).decode(errors="replace").strip()


def serve(listener):
    """Fork for each request. This returns only in a fork that has become the program, and gives its module."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        sock, _ = listener.accept()
        if os.fork() == 0:
            break
        sock.close()
    listener.close()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, streams, _, _ = socket.recv_fds(sock, 1, 3)
    with sock.makefile("rb") as requests:
        module, arguments, env, cwd = json.loads(requests.readline())
    if pid := os.fork():
        report_exit(pid, sock, streams)
    sock.close()
    become(module, arguments, env, cwd, streams)
    return module


def report_exit(pid, sock, streams):
    try:
        for descriptor in streams:
            os.close(descriptor)
        sock.sendall(b"%d\n" % pid)
        sock.sendall(b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    except OSError:
        traceback.print_exc()
    finally:
        os._exit(0)


def become(module, arguments, env, cwd, streams):
    """Give this process what a new one would have been started with."""
    os.setsid()
    for number, descriptor in enumerate(streams):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = sys.__stdin__ = open(0, closefd=False, errors=sys.stdin.errors)  # noqa: SIM115
    sys.stdout = sys.__stdout__ = open(1, "w", closefd=False, errors=sys.stdout.errors)  # noqa: SIM115
    sys.stderr = sys.__stderr__ = open(2, "w", buffering=1, closefd=False, errors="backslashreplace")  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.argv = [module, *arguments]
    if module == "codemode_daemon":
        set_command_line([module, *arguments])


def set_command_line(words):
    """Make the process list end with `words`, by which `codemode daemon stop` knows a daemon."""
    start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
    line = b"".join(b"\0" + os.fsencode(word) for word in words) + b"\0"
    with open("/proc/self/mem", "r+b", buffering=0) as memory:
        memory.seek(start)
        memory.write(line.rjust(end - start, b"_"))


if __name__ == "__main__":
    from codemode.system.startup import start_quickly

    start_quickly()
    os.environ["PYDANTIC_DISABLE_PLUGINS"] = "__all__"
    for name in PRELOADED:
        importlib.import_module(name)
    assert "codemode.client.agent" not in sys.modules, "its Agent would have this process's folder and variables"
    detaching.start_detached = start_detached
    gc.freeze()
    runpy.run_module(serve(socket.socket(fileno=int(sys.argv[1]))), run_name="__main__")
