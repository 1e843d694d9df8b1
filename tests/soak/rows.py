"""Rows of three writes each, run again until they are finished, while their processes are killed."""

import argparse
import contextlib
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from support.project import Project

HERE = Path(__file__).parent
MAX_RUN_S = 3600


def kill(victim, worker, project, ledger):
    """Raises psutil.Error if that process is not running just now."""
    if victim == "worker":
        psutil.Process(worker.pid).kill()
    elif victim == "kernel":
        next(iter(psutil.Process(worker.pid).children()), psutil.Process(worker.pid)).kill()
    elif victim == "daemon":
        psutil.Process(project.daemon_pid or 2**30).kill()
    else:
        server = psutil.Process(int(ledger.with_suffix(".pid").read_text() or 2**30))
        if str(ledger) not in server.cmdline():
            raise psutil.NoSuchProcess(server.pid)
        server.kill()


def until_finished(command, victims, project, ledger, rows, kills, seed):
    """The kills are spread evenly over the writes. Each is followed by a new run, if it ended the old one."""
    dice, began, killed, runs = random.Random(seed), time.monotonic(), Counter(), 0
    # A line of the ledger has about this many bytes.
    total_bytes = sum(3 * len(str(row)) + 30 for row in range(rows))
    env = project.env | {"PYTHONPATH": str(HERE.parent)}
    while True:
        runs += 1
        with subprocess.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as worker:
            while worker.poll() is None:
                assert time.monotonic() - began < MAX_RUN_S, "it did not finish"
                if killed.total() < kills and ledger.stat().st_size > total_bytes * (killed.total() + 1) / (kills + 5):
                    with contextlib.suppress(psutil.Error):
                        kill(victim := dice.choice(victims), worker, project, ledger)
                        killed[victim] += 1
                time.sleep(0.005)
        if worker.returncode == 0:
            break
    written = Counter(ledger.read_text().splitlines())
    return {
        "repeated": written.total() - len(written),
        "missing": 3 * rows - len(written),
        "kills": dict(killed),
        "runs": runs,
        "seconds": round(time.monotonic() - began, 1),
    }


def soak_rows(rows, kills, seed, dbos=None):
    """With `dbos`, the interpreter of an environment that has it, the rows run on that."""
    with tempfile.TemporaryDirectory() as folder, Project(folder).active() as project:
        (ledger := project.root / "ledger.txt").touch()
        server = [sys.executable, "-S", str(HERE / "steps_server.py"), str(ledger)]
        if dbos:
            command = [dbos, "-P", HERE / "rows_on_dbos.py", str(rows), project.root / "dbos.sqlite", *server]
            return until_finished(command, ["worker", "worker", "server"], project, ledger, rows, kills, seed)
        project.write({"steps": {"command": server[0], "args": server[1:]}})
        command = [
            sys.executable,
            "-m",
            "codemode",
            "run",
            "-c",
            f"from soak.rows_on_codemode import main; await main({rows})",
        ]
        report = until_finished(command, ["kernel", "daemon", "server"], project, ledger, rows, kills, seed)
        job = project.json("jobs", "show", "rows", "--check")
        assert (report["repeated"], report["missing"], job["unknown"]) == (0, 0, 0), report
        return report | {"unknown": job["unknown"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dbos", metavar="PYTHON", help="An interpreter that has DBOS.")
    options = parser.parse_args()
    for name, dbos in {"codemode": None, **({"DBOS": options.dbos} if options.dbos else {})}.items():
        for kills in (options.kills, 0):
            print(f"{name}, {kills} kills:", soak_rows(options.rows, kills, options.seed, dbos), flush=True)
