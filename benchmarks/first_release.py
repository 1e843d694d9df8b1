"""One call beside the same call in version 0.1.0, which git gives. Each has its own daemon and server."""

import asyncio
import json
import subprocess
import sys

from benchmarks.measure import ROOT, interleaved, report
from support.servers import npm

FIRST_RELEASE = "a1bb185"
WORKER = """
import asyncio, json, sys, time, codemode

async def main():
    for _ in sys.stdin:
        taken = []
        for _ in range(100):
            began = time.perf_counter()
            await codemode.agent.mcp.everything.echo(message="hello")
            taken.append(time.perf_counter() - began)
        print(json.dumps(taken), flush=True)
asyncio.run(main())
"""


async def main(project):
    project.write({"everything": npm("everything")})
    (old := project.root / "old").mkdir()
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=old, input=archive, check=True)
    old_env = project.env | {"PYTHONPATH": f"{old}:{old / 'daemon'}", "CODEMODE_HOME": str(old / "home")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": project.folder}

    def sampling(worker):
        async def sample():
            print(file=worker.stdin, flush=True)
            return json.loads(await asyncio.to_thread(worker.stdout.readline))

        return sample

    try:
        with (
            subprocess.Popen([sys.executable, "-c", WORKER], env=old_env, **pipes) as first,
            subprocess.Popen([sys.executable, "-c", WORKER], env=project.env, **pipes) as today,
        ):
            report("One echo", await interleaved({"0.1.0": sampling(first), "today": sampling(today)}, 40, 10), "0.1.0")
    finally:
        subprocess.run(
            [sys.executable, "-m", "codemode", "daemon", "stop"], env=old_env, cwd=project.folder, capture_output=True
        )
