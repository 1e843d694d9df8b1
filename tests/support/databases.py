"""A real Postgres and a real Redis on loopback, from the environment that `make test-servers` installs."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support.project import eventually
from support.servers import free_port

PROGRAMS = Path(sys.prefix) / "databases" / "bin"


class Database:
    """Start and stop it as often as you like. Its data stays until the block ends."""

    def __init__(self):
        if not PROGRAMS.exists():
            pytest.skip("needs the databases that `make test-servers` installs")
        self.folder, self.port, self._process = tempfile.mkdtemp(prefix="database-"), free_port(), None
        # Postgres refuses to run as root.
        self._as_user = {"user": "nobody"} if os.geteuid() == 0 else {}
        if self._as_user:
            shutil.chown(self.folder, "nobody")

    def run(self, program, *arguments):
        command = [PROGRAMS / program, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=self.folder, **self._as_user)

    def start(self):
        program, *arguments = self.command
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(
            [PROGRAMS / program, *map(str, arguments)], cwd=self.folder, **quiet, **self._as_user
        )
        eventually(self.answers, 60)

    def stop(self):
        self._process.send_signal(self.stop_signal)
        self._process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        with contextlib.suppress(ProcessLookupError):
            self.stop()
        shutil.rmtree(self.folder)


class Postgres(Database):
    # SIGINT: it drops its connections, and does not wait for them.
    stop_signal = 2

    def __init__(self):
        super().__init__()
        assert self.run("initdb", "--pgdata=data", "--username=tester", "--auth=trust", "--no-sync").returncode == 0
        self.command = ["postgres", "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", "-F"]
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/postgres"
        self.entry = {"command": str(PROGRAMS / "postgres-mcp"), "env": {"DATABASE_URI": self.url}}

    def answers(self):
        return self.run("psql", self.url, "-c", "select 1").returncode == 0

    def query(self, sql):
        done = self.run("psql", self.url, "--no-align", "--tuples-only", "-c", sql)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()


class Redis(Database):
    stop_signal = 15

    def __init__(self):
        super().__init__()
        self.command = ["redis-server", "--bind", "127.0.0.1", "--port", self.port, "--appendonly", "yes"]
        self.entry = {
            "command": str(PROGRAMS / "redis-mcp-server"),
            "args": ["--url", f"redis://127.0.0.1:{self.port}/0"],
        }

    def answers(self):
        return self.query("ping") == ["PONG"]

    def query(self, *words):
        return self.run("redis-cli", "-p", self.port, *words).stdout.split()
