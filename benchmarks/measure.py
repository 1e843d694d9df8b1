"""What the benchmarks share: the servers of the tests, interleaving, and the table."""

import statistics
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT / "tests"))


async def seconds(awaitable):
    began = time.perf_counter()
    await awaitable
    return time.perf_counter() - began


async def interleaved(contenders, rounds, warm_up=1):
    """The median of each contender's samples. Each round runs them all, starting from a different one."""
    samples, names = {name: [] for name in contenders}, list(contenders)
    for number in range(-warm_up, rounds):
        for name in names[number % len(names) :] + names[: number % len(names)]:
            taken = await contenders[name]()
            samples[name] += taken if number >= 0 else []
    return {name: statistics.median(taken) for name, taken in samples.items()}


def report(work, medians, baseline):
    base = medians[baseline]
    cells = [f"{name} {taken * 1000:.4g} ms ({taken / base:.2f}x)" for name, taken in medians.items()]
    print(f"{work:<24} " + ", ".join(cells), flush=True)


def peak_mb(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
