"""The faults, and the audit that follows them."""

import asyncio
import collections
import contextlib
import heapq
import itertools
import json
import math
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

from codemode import McpError
from codemode.client.control import daemon_status
from codemode.serve.users import Users
from support.endings import ending_server
from support.hosts import http_server
from support.ledger import Ledger
from support.project import Project, alive, eventually
from support.servers import browse, free_port, guarded, serving
from support.system import WINDOWS

HERE = Path(__file__).parent
FAULTS = {
    "kill server": 5,
    "freeze server": 2,
    "edit config": 4,
    "break config": 3,
    "expire session": 3,
    "kill daemon": 1,
    "kill kernel": 1,
    "stop daemon": 1,
    "restart server": 2,
    "expire token": 1,
    "sign in again": 2,
}
MAX_RUN_S = 3600
# Of all the calls. The rest are made one by one.
IN_JOBS, BY_USERS = 0.8, 0.05


class Soak:
    def __init__(self, project, issuer, odd, session_port, seed):
        self.project, self.issuer, self.odd, self.seed = project, issuer, odd, seed
        self.dice = random.Random(seed)
        self.ledger = Ledger(project.root / "ledger")
        self.servers = {name: self.ledger.server() for name in "abc"} | {
            "asking": self.ledger.server(maxConcurrent=1),
            "paced": self.ledger.server(rateLimit="50/s"),
            "odd": {"url": f"{odd.url}/legacy"},
            "oddmodern": {"url": f"{odd.url}/modern"},
            "web": {"url": issuer.url},
            "session": {"url": f"http://127.0.0.1:{session_port}/mcp"},
        }
        self.clients, self.frozen, self.faults = {}, [], []
        self.killed, self.started, self.read_to = set(), collections.deque(maxlen=8), 0
        self.owner = project.agent().sync
        self.names = (f"c{number}" for number in itertools.count())

    def start_client(self, kind, calls, in_kernel, name=None):
        name = name or next(self.names)
        main = f"main({name!r}, {calls}, {self.seed}, {str(self.project.root / f'{name}.log')!r})"
        code = f"import asyncio; from soak.{kind} import main; {'await ' if in_kernel else 'asyncio.run'}({main})"
        command = [sys.executable, *(["-m", "codemode", "run"] if in_kernel else []), "-c", code]
        variables = self.project.env | {"PYTHONPATH": str(HERE.parent)}
        with open(self.project.root / f"{name}.out", "w") as said:
            process = subprocess.Popen(command, env=variables, stderr=said, stdout=said)
        self.clients[name] = process, kind, calls, in_kernel

    def own_server(self):
        """One of the ledger's processes that is still a server of ours, and not a stranger with its id."""
        for pid in self.dice.sample(recent := self.recent_pids(), len(recent)):
            with contextlib.suppress(psutil.Error):
                if str(self.ledger.path) in (process := psutil.Process(pid)).cmdline():
                    return process
        raise psutil.NoSuchProcess(0)

    def recent_pids(self):
        with self.ledger.path.open("rb") as ledger:
            ledger.seek(self.read_to)
            news = ledger.read().rpartition(b"\n")[0]
        self.read_to += len(news)
        self.started += map(int, re.findall(rb"start (\d+)", news))
        return list(self.started)

    def inflict(self, fault):
        self.thaw()
        if fault == "kill server":
            self.own_server().kill()
        elif fault == "freeze server":
            self.frozen.append(server := self.own_server())
            server.suspend()
        elif fault == "edit config":
            self.servers[self.dice.choice("abc")] = self.ledger.server(env={"API_TOKEN": f"t{self.dice.random()}"})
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
            if not any(it.auth == "signedOut" for it in self.owner.mcp.list().servers):
                return
            browse(self.owner.servers["web"].sign_in(open_browser=False).url)
        elif fault == "kill daemon":
            self.project.write(self.servers)
            psutil.Process(self.project.daemon_pid or 2**30).kill()
        elif fault == "stop daemon":
            self.project.write(self.servers).stop_daemon()
        elif fault == "restart server":
            self.owner.servers[self.dice.choice("abc")].restart()
        else:
            self.kill_kernel()
        self.faults.append((time.time(), fault))

    def kill_kernel(self):
        for name in self.dice.sample(list(self.clients), len(self.clients)):
            process, kind, calls, in_kernel = self.clients[name]
            log = self.project.root / f"{name}.log"
            if in_kernel and process.poll() is None and log.exists():
                for child in psutil.Process(process.pid).children():
                    child.kill()
                process.wait()
                if kind == "job_client":
                    self.start_client(kind, calls, in_kernel, name)
                else:
                    self.killed.add(name)
                    self.start_client(kind, calls - log.read_text().count(" began "), in_kernel)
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
            if fault in ("freeze server", "kill daemon"):
                # About as long as a call's timeout.
                time.sleep(min(4 * pause_s, 2) * (0.5 + self.dice.random()))
                self.thaw()
            time.sleep(pause_s * (0.5 + self.dice.random()))
        self.thaw()
        self.project.write(self.servers)
        for process, *_ in self.clients.values():
            process.wait(MAX_RUN_S)

    def audit(self):
        lines = [line.split() for log in self.project.root.glob("c*.log") for line in log.read_text().splitlines()]
        outcomes = {row: outcome for row, outcome, *_ in lines}
        written = collections.Counter(line.split()[1] for line in self.ledger.lines("write"))
        written.update(self.issuer.control()["rows"] + self.odd.ledger)
        asked = {line.split()[1] for line in self.ledger.lines("order")}
        wrong = collections.defaultdict(list)
        for row, outcome in outcomes.items():
            failed = outcome == "notSent" or outcome.startswith("failed:")
            for fault, is_so in {
                "ran twice": written[row] > 1,
                "ended wrongly": not (failed or outcome in ("ok", "unknown", "cancelled", "began")),
                "succeeded without running": outcome == "ok" and not (written[row] or row in asked),
                "ran, but was reported as not having run": failed and written[row],
                "never ended, in a living client": outcome == "began" and row.partition("-")[0] not in self.killed,
            }.items():
                if is_so:
                    wrong[fault].append((row, outcome))
        for name, (process, *_) in self.clients.items():
            if process.returncode and name not in self.killed:
                wrong["a client failed"].append((self.project.root / f"{name}.out").read_text()[-3000:])
        for row in written.keys() - outcomes.keys():
            wrong["ran, and nobody has an account of it"].append(row)
        assert not wrong, {fault: (len(cases), cases[:5]) for fault, cases in wrong.items()}
        by_kind = collections.defaultdict(collections.Counter)
        for _, outcome, _, server, _ in {line[0]: line for line in lines}.values():
            by_kind[server if server in ("job", "user") else "single"][outcome] += 1
        slowest = heapq.nlargest(3, lines, key=lambda line: float(line[2]))
        return {
            "calls": len(outcomes),
            "outcomes": {kind: dict(counts) for kind, counts in by_kind.items()},
            "slowest calls": [self.account_of(*line) for line in slowest],
        }

    def account_of(self, row, outcome, seconds, server, began):
        met = [
            (round(at - float(began), 1), fault) for at, fault in self.faults if -3 < at - float(began) < float(seconds)
        ]
        return f"{seconds} s to {server}, {outcome}, beside {met}"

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
            samples.append((daemon.memory_info().rss / 1e6, daemon.num_handles() if WINDOWS else daemon.num_fds()))
        (memory, descriptors), (last_memory, last_descriptors) = samples[2], samples[-1]
        assert last_memory < memory + 5 and last_descriptors <= descriptors + 2, samples
        return {"daemon after each calm batch (MB, descriptors)": [(round(mb, 1), fds) for mb, fds in samples]}


def soak(folder, calls, clients, users, seed, pause_s, most_faults=None):
    with Project(folder).active() as project, guarded() as issuer, contextlib.ExitStack() as stack:
        port, began = free_port(), time.monotonic()
        run = Soak(project, issuer, stack.enter_context(ending_server()), port, seed)
        (project.root / "session").write_text("first")
        files = {"SESSION": str(project.root / "session"), "LEDGER": str(run.ledger.path)}
        files["PYTHONPATH"] = str(HERE.parent / "support")
        stack.enter_context(serving([sys.executable, HERE / "session_server.py"], port, files))
        stack.callback(lambda: [(process.terminate(), process.wait()) for process, *_ in run.clients.values()])
        stack.callback(run.thaw)
        project.write(run.servers)
        browse(run.owner.servers["web"].sign_in(open_browser=False).url)
        with http_server(project, "--max-kernels", users) as service:
            tokens = {f"u{number}": Users(project.config).add(f"u{number}", None) for number in range(users)}
            (project.root / "users.json").write_text(json.dumps([service.url, tokens]))
            run.start_client("users", math.ceil(calls * BY_USERS), in_kernel=False)
            for number in range(clients):
                run.start_client("client", math.ceil(calls * (1 - IN_JOBS - BY_USERS) / clients), number % 5 == 0)
            for number in range(workers := max(clients // 5, 1)):
                run.start_client("job_client", math.ceil(calls * IN_JOBS / workers), in_kernel=number % 2 == 0)
            run.storm(pause_s, most_faults)
        faults = collections.Counter(fault for _, fault in run.faults)
        report = run.audit() | {"faults": dict(faults), "storm (s)": round(time.monotonic() - began)}
        report["calls left waiting"] = daemon_status(project.config).get("calls", 0)
        # A question outlives its client by design; any other call ends with it.
        waiting = [it for it in project.agent().sync.calls(20_000) if it.outcome == "inputRequired"]
        assert report["calls left waiting"] <= len(waiting)
        report |= run.calm(min(calls // 10, 10_000))
        project.stop_daemon()
        assert not [pid for pid in run.ledger.pids() if alive(pid) and _is_ours(pid, run.ledger)], "a server is left"
        return report


def _is_ours(pid, ledger):
    with contextlib.suppress(psutil.Error):
        return str(ledger.path) in psutil.Process(pid).cmdline()
    return False
