"""The faults, and the audit that follows them."""

import asyncio
import collections
import contextlib
import itertools
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from codemode import McpError
from codemode.client.control import daemon_status
from support.ledger import Ledger
from support.project import Project, alive, eventually
from support.servers import browse, free_port, guarded, serving

HERE = Path(__file__).parent
FAULTS = {
    "kill server": 5,
    "freeze server": 2,
    "edit config": 4,
    "break config": 3,
    "expire session": 3,
    "kill daemon": 1,
    "kill kernel": 1,
    "expire token": 1,
    "sign in again": 2,
}
MAX_RUN_S = 1500


class Soak:
    def __init__(self, project, issuer, session_port, seed):
        self.project, self.issuer, self.seed = project, issuer, seed
        self.dice = random.Random(seed)
        self.ledger = Ledger(project.root / "ledger")
        self.servers = {name: self.ledger.server() for name in "abc"} | {
            "asking": self.ledger.server(maxConcurrent=1),
            "web": {"url": issuer.url},
            "session": {"url": f"http://127.0.0.1:{session_port}/mcp"},
        }
        self.clients, self.frozen, self.faults = {}, [], collections.Counter()
        self.owner = project.agent().sync
        self.names = (f"c{number}" for number in itertools.count())

    def start_client(self, calls, in_kernel):
        name = next(self.names)
        main = f"main({name!r}, {calls}, {self.seed}, {str(self.project.root / f'{name}.log')!r})"
        code = (
            f"import asyncio; from soak.client import main; {f'await {main}' if in_kernel else f'asyncio.run({main})'}"
        )
        command = [sys.executable, *(["-m", "codemode", "run"] if in_kernel else []), "-c", code]
        variables = self.project.env | {"PYTHONPATH": str(HERE.parent)}
        process = subprocess.Popen(command, env=variables, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        self.clients[name] = process, calls, in_kernel

    def own_server(self):
        """One of the ledger's processes that is still a server of ours, and not a stranger with its id."""
        for pid in self.dice.sample(recent := self.ledger.pids()[-8:], len(recent)):
            with contextlib.suppress(psutil.Error):
                if str(self.ledger.path) in (process := psutil.Process(pid)).cmdline():
                    return process
        raise psutil.NoSuchProcess(0)

    def inflict(self, fault):
        self.thaw()
        if fault == "kill server":
            self.own_server().kill()
        elif fault == "freeze server":
            self.frozen.append(server := self.own_server())
            server.suspend()
        elif fault == "edit config":
            self.servers[self.dice.choice("abc")] = self.ledger.server("--edit", self.dice.random())
            self.project.write(self.servers)
        elif fault == "break config":
            self.project.config.write_text('{"mcpServers": {"a": ')
        elif fault == "expire session":
            (self.project.root / "next").write_text(str(self.dice.random()))
            (self.project.root / "next").replace(self.project.root / "session")
        elif fault == "expire token":
            self.issuer.control(expire=True)
        elif fault == "sign in again":
            # As a person would. We stop refreshing once three new tokens in a row are refused within a minute each,
            # and a daemon that is killed in mid-refresh loses its single-use token.
            if self.owner.mcp.list().servers[-2].auth != "signedOut":
                return
            browse(self.owner.servers["web"].sign_in(open_browser=False).url)
        elif fault == "kill daemon":
            self.project.write(self.servers)
            psutil.Process(self.project.daemon_pid or 2**30).kill()
        else:
            self.kill_kernel()
        self.faults[fault] += 1

    def kill_kernel(self):
        for name, (process, calls, in_kernel) in list(self.clients.items()):
            log = self.project.root / f"{name}.log"
            if in_kernel and process.poll() is None and log.exists():
                for child in psutil.Process(process.pid).children():
                    child.send_signal(signal.SIGKILL)
                process.wait()
                self.start_client(calls - log.read_text().count(" began "), in_kernel)
                return
        raise psutil.NoSuchProcess(0)

    def thaw(self):
        while self.frozen:
            with contextlib.suppress(psutil.Error):
                self.frozen.pop().resume()

    def storm(self, pause_s, most_faults):
        began = time.monotonic()
        eventually(lambda: self.ledger.lines("write"), 120)
        # Each kind once, then at random.
        order = itertools.chain(FAULTS, iter(lambda: self.dice.choices(list(FAULTS), FAULTS.values())[0], None))
        for fault in itertools.islice(order, most_faults):
            if all(process.poll() is not None for process, *_ in self.clients.values()):
                break
            assert time.monotonic() - began < MAX_RUN_S, "the clients did not finish"
            with contextlib.suppress(psutil.Error, McpError):
                self.inflict(fault)
            time.sleep(pause_s * (4 if fault in ("freeze server", "kill daemon") else 1) * (0.5 + self.dice.random()))
        self.thaw()
        self.project.write(self.servers)
        for process, *_ in self.clients.values():
            process.wait(MAX_RUN_S)

    def audit(self):
        lines = [line.split() for log in self.project.root.glob("c*.log") for line in log.read_text().splitlines()]
        outcomes = {row: outcome for row, outcome, _ in lines}
        written = collections.Counter(line.split()[1] for line in self.ledger.lines("write"))
        written.update(self.issuer.control()["rows"])
        asked = {line.split()[1] for line in self.ledger.lines("order")}
        assert not [row for row, times in written.items() if times > 1], "a write ran twice"
        for row, outcome in outcomes.items():
            assert outcome in ("ok", "unknown", "cancelled", "began") or outcome.startswith("failed:"), (row, outcome)
            assert outcome != "ok" or row in written or row in asked, f"{row} succeeded without running"
            assert not (outcome.startswith("failed:") and row in written), f"{row} ran, but was reported as {outcome}"
        unfinished = {row.partition("-")[0] for row, outcome in outcomes.items() if outcome == "began"}
        assert all(self.clients[name][0].returncode for name in unfinished), "a living client's call never ended"
        counts = collections.Counter(outcomes.values())
        return {"calls": len(outcomes), "outcomes": dict(counts), "slowest call (s)": max(float(it[2]) for it in lines)}

    def calm(self, calls):
        """With the faults over, one daemon serves equal batches. Once its caches have filled, it must not grow."""

        async def batch():
            async with self.project.agent() as agent:
                for start in range(0, calls, 500):
                    rows = [agent.mcp[name].echo(str(start)) for name in "abc" for _ in range(min(calls, 500) // 3)]
                    tasks = list(map(asyncio.ensure_future, rows))
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                    for task in tasks[::10]:
                        task.cancel()
                    await asyncio.wait(tasks)
                await agent.servers["a"].restart()
                await agent.calls()

        samples = []
        for name in self.servers:
            self.project.agent().sync.servers[name].disconnect()
        for _ in range(6):
            asyncio.run(batch())
            daemon = psutil.Process(self.project.daemon_pid)
            samples.append((daemon.memory_info().rss / 1e6, daemon.num_fds()))
        (memory, descriptors), (last_memory, last_descriptors) = samples[2], samples[-1]
        assert last_memory < memory + 5 and last_descriptors <= descriptors + 2, samples
        return {"daemon after each calm batch (MB, descriptors)": [(round(mb, 1), fds) for mb, fds in samples]}


def soak(folder, calls, clients, seed, pause_s=0.5, most_faults=None):
    with Project(folder).active() as project, guarded() as issuer, contextlib.ExitStack() as stack:
        port, began = free_port(), time.monotonic()
        run = Soak(project, issuer, port, seed)
        (project.root / "session").write_text("first")
        files = {"SESSION": str(project.root / "session"), "LEDGER": str(run.ledger.path)}
        stack.enter_context(serving([sys.executable, HERE / "session_server.py"], port, files))
        stack.callback(lambda: [(process.terminate(), process.wait()) for process, *_ in run.clients.values()])
        stack.callback(run.thaw)
        project.write(run.servers)
        browse(run.owner.servers["web"].sign_in(open_browser=False).url)
        for number in range(clients):
            run.start_client(-(-calls // clients), in_kernel=number % 5 == 0)
        run.storm(pause_s, most_faults)
        report = run.audit() | {"faults": dict(run.faults), "storm (s)": round(time.monotonic() - began)}
        report["calls left waiting"] = daemon_status(project.config).get("calls", 0)
        # A question outlives its client by design; any other call ends with it.
        waiting = [it for it in project.agent().sync.calls(20_000) if it.outcome == "inputRequired"]
        assert report["calls left waiting"] <= len(waiting)
        report |= run.calm(calls // 10)
        project.stop_daemon()
        assert not [pid for pid in run.ledger.pids() if alive(pid) and _is_ours(pid, run.ledger)], "a server is left"
        return report


def _is_ours(pid, ledger):
    with contextlib.suppress(psutil.Error):
        return str(ledger.path) in psutil.Process(pid).cmdline()
    return False
