"""A folder with a config, its own CODEMODE_HOME, and the ways a user reaches it."""

import contextlib
import io
import json
import os
import sqlite3
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from unittest import mock

import psutil

from codemode import Agent
from codemode.client.control import daemon_status, running_configs, stop_daemon
from codemode.system.folders import replace_file
from support import forking
from support.system import WINDOWS, browser_running

BIN = Path(sysconfig.get_path("scripts"))
CODEMODE = BIN / "codemode"


def eventually(check, timeout_s=20):
    """Wait for a condition that no event announces, such as another process's exit, and return its value."""
    deadline = time.monotonic() + timeout_s
    while not (value := check()):
        assert time.monotonic() < deadline, f"still not so after {timeout_s} s"
        time.sleep(0.01)
    return value


def alive(pid):
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.NoSuchProcess:
        return False


class Project:
    def __init__(self, root):
        self.root = Path(root).resolve()
        self.folder = self.root / "project"
        self.folder.mkdir(exist_ok=True)
        self.home = self.root / "home"
        self.config = self.folder / "mcp.json"
        self.variables = {
            "CODEMODE_HOME": str(self.home),
            "CODEMODE_CONFIG": str(self.config),
            # Never the user's own keyring, browser, or IPython and Jupyter folders.
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
            "BROWSER": browser_running(os.devnull) if WINDOWS else "true",
            "IPYTHONDIR": str(self.root / "ipython"),
            "JUPYTER_DATA_DIR": str(self.root / "jupyter"),
            "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        }
        self._agents = []

    @property
    def env(self):
        return {**os.environ, **self.variables}

    def write(self, servers=None, **settings):
        """Write the config: `servers` by name, and `settings` under "codemode"."""
        config = {"mcpServers": servers or {}, **({"codemode": settings} if settings else {})}
        draft = self.root / "draft.json"
        draft.write_text(json.dumps(config))
        replace_file(draft, self.config)
        return self

    def agent(self, **options):
        agent = Agent(**{"config": self.config, **options})
        self._agents.append(agent)
        return agent

    def cli(self, *args, code=0, stdin=None, env=None, cwd=None):
        """Run `codemode`, and check its exit code unless `code` is None. In `env`, None unsets a variable."""
        return self.run([CODEMODE, *args], code=code, stdin=stdin, env=env, cwd=cwd)

    def python(self, source, **options):
        return self.run([sys.executable, "-c", source], **options)

    def run(self, command, *, code=0, stdin=None, env=None, cwd=None):
        variables = {name: value for name, value in {**self.env, **(env or {})}.items() if value is not None}
        words, cwd = list(map(str, command)), cwd or self.folder
        if command[0] is CODEMODE and forking.can_fork(variables):
            given = (stdin or "").encode()
            status, *outputs = forking.run("codemode", words[1:], env=variables, cwd=cwd, stdin=given, timeout_s=100)
            texts = [io.TextIOWrapper(io.BytesIO(output), "utf-8").read() for output in outputs]
            done = subprocess.CompletedProcess(words, status, *texts)
        else:
            options = {"capture_output": True, "encoding": "utf-8", "timeout": 100}
            done = subprocess.run(words, input=stdin or "", env=variables, cwd=cwd, **options)
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def json(self, *args, **options):
        return json.loads(self.cli(*args, "--json", **options).stdout)

    @property
    def daemon_pid(self):
        return daemon_status(self.config)["pid"]

    @property
    def database(self):
        [path] = self.home.rglob("state.db")
        return path

    @contextlib.contextmanager
    def database_held(self):
        """The daemon's writes wait until the block ends, as on a slow disk."""
        with contextlib.closing(sqlite3.connect(self.database)) as db:
            db.execute("BEGIN IMMEDIATE")
            yield

    def stop_daemon(self):
        stop_daemon(self.config)

    @contextlib.contextmanager
    def active(self):
        """Have this process use the project; afterwards, stop every daemon under its home."""
        with mock.patch.dict(os.environ, self.variables):
            try:
                yield self
            finally:
                for agent in self._agents:
                    agent._session.private_servers.clear()
                    agent.sync.close()
                self._stop_daemons()

    def _stop_daemons(self):
        os.environ["CODEMODE_HOME"] = str(self.home)
        for config in running_configs():
            stop_daemon(config)
        logs = "".join(log.read_text(encoding="utf-8") for log in self.home.glob("state/daemons/*/daemon.log"))
        assert "Traceback" not in logs, logs
