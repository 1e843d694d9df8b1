"""A frame of a million rows crosses between a notebook and an agent's sandbox; and what an open panel costs."""

import asyncio
import json
import time

import psutil

from benchmarks.measure import interleaved, report
from support.hosts import model_of
from support.notebook import SHOP, Notebook

SETUP = """
import os, time
import numpy as np, pandas as pd, pyarrow as pa
rows = np.arange(1_000_000)
orders = pd.DataFrame({
    "id": rows,
    "total": rows / 7,
    "paid": rows % 3 == 0,
    "placed": pd.to_datetime(rows, unit="s"),
    "customer": [f"customer {row % 50_000}" for row in rows],
})

def through_arrow():
    table = pa.Table.from_pandas(orders)
    with pa.OSFile("orders.arrow", "wb") as file, pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    with pa.OSFile("orders.arrow") as file:
        copy = pa.ipc.open_file(file).read_all().to_pandas()
    os.unlink("orders.arrow")
    return copy

shared = agent.share("orders")
"""
_QUIET_S = 20


def timed(run, statement):
    """Time it where it runs, so that no figure includes the sending of a cell."""

    async def sample():
        cell = f"import time\nbegan = time.perf_counter()\n{statement}\ntime.perf_counter() - began"
        return [json.loads(run(cell))]

    return sample


def crossing(person):
    assert person.run(SETUP).reply["status"] == "ok"
    with model_of("--notebook", "--sandbox", "on") as model:
        model.run("import pandas, pyarrow\norders = await agent.notebook.get('orders')")
        contenders = {
            "Arrow": timed(lambda cell: person.run(cell).value, "copy = through_arrow()"),
            "get": timed(model.run, "orders = await agent.notebook.get('orders')"),
            "put": timed(model.run, "await agent.notebook.put(back=orders)"),
        }
        report("A million rows", asyncio.run(interleaved(contenders, 15)), "Arrow")
    assert person.run("shared.stop(); shared['back'].equals(orders)").value == "True"


def idle_panel(project, person):
    person.run("await agent.mcp.shop.tools()")
    processes = [psutil.Process(int(person.run("os.getpid()").value)), psutil.Process(project.daemon_pid)]
    for label, cell in (("No panel", "pass"), ("An open panel", "agent.panel()")):
        person.run(cell)
        before = [sum(process.cpu_times()[:2]) for process in processes]
        time.sleep(_QUIET_S)
        kernel, daemon = (
            (sum(process.cpu_times()[:2]) - used) / _QUIET_S for process, used in zip(processes, before, strict=True)
        )
        print(f"{label:<24} kernel {kernel:.2%} of a core, daemon {daemon:.2%}", flush=True)


def main(project, options):
    with Notebook(project.write({"shop": SHOP})) as person:
        crossing(person)
        idle_panel(project, person)
