import argparse
import asyncio
import subprocess
import sys
import tempfile
import time

from benchmarks import first_release, hosting, jobs, kernel, many, neighbours, scale, sharing, tables
from benchmarks.measure import ROOT, interleaved, report
from support.project import BIN, Project
from support.servers import everything_over, npm, unruly

# All ten are about the tool, so all are weighed on each call; none stops it.
GUARDS = [{"tool": "everything.*", "maxCalls": 10**9 + n} for n in range(5)] + [
    {"label": "src:mcp", "after": f"label {n}"} for n in range(5)
]
PROFILES = {
    "no guards": {"tools": {"everything.*": {}}},
    "ten guards": {"tools": {"everything.*": {}}, "guards": GUARDS},
}


def calls(project, options):
    with everything_over("streamableHttp") as url:
        servers = {"everything": npm("everything"), "big": unruly(), "web": {"url": url}}
        project.write(servers, profiles=PROFILES)
        cell = f"from benchmarks.calls import main; await main({servers}, {options.fastmcp!r})"
        subprocess.run([BIN / "codemode", "run", "-c", cell], cwd=ROOT, check=True)


def commands(project, options):
    def timed(*command):
        async def run():
            began = time.perf_counter()
            subprocess.run(command, capture_output=True, check=True, cwd=project.folder)
            return [time.perf_counter() - began]

        return run

    project.write({"everything": npm("everything")})
    contenders = {
        "import mcp": timed(sys.executable, "-c", "import mcp"),
        "call": timed(BIN / "codemode", "call", "everything.echo", "message=hi"),
        "servers list": timed(BIN / "codemode", "servers", "list"),
    }
    report("A whole command", asyncio.run(interleaved(contenders, 15)), "import mcp")


def kernels(project, options):
    project.write({"shop": kernel.SHOP})
    kernel.main()


def awaiting(part):
    return lambda project, options: asyncio.run(part(project))


PARTS = {
    "calls": calls,
    "first-release": awaiting(first_release.main),
    "many": awaiting(many.main),
    "commands": commands,
    "kernel": kernels,
    "hosting": awaiting(hosting.main),
    "sharing": sharing.main,
    "pinned": awaiting(neighbours.pinned),
    "neighbours": awaiting(neighbours.loads),
    "idle": awaiting(neighbours.idle),
    "limits": awaiting(jobs.limits),
    "rows": awaiting(jobs.growths),
    "scale": awaiting(scale.main),
    "tables": awaiting(tables.main),
}

parser = argparse.ArgumentParser(description="Measure codemode beside its baselines.")
parser.add_argument("parts", nargs="*", metavar="PART", help=f"Any of {', '.join(PARTS)}. Default: all.")
parser.add_argument("--fastmcp", metavar="PYTHON", help="An interpreter that has fastmcp.")
options = parser.parse_args()
for part in options.parts or PARTS:
    with tempfile.TemporaryDirectory() as folder, Project(folder).active() as project:
        PARTS[part](project, options)
