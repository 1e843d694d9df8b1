"""Our kernel beside stock ipykernel, interleaved in one run; and completion when it is warm."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from jupyter_client.manager import KernelManager

STARTS = 9
CELLS = 300
SHOP = {"command": sys.executable, "args": [str(Path(__file__).parents[1] / "examples" / "bookshop.py")]}


def seconds(action, *args, **kwargs):
    began = time.perf_counter()
    action(*args, **kwargs)
    return time.perf_counter() - began


class Kernel:
    def __init__(self, name):
        self.manager = KernelManager(kernel_name=name)

    def start(self):
        self.manager.start_kernel(stderr=subprocess.DEVNULL)
        self.client = self.manager.client()
        self.client.start_channels()
        # Not wait_for_ready, whose fixed pause would flatter the ratio.
        self.run("pass")

    def run(self, code):
        reply = self.client.execute(code, reply=True, timeout=60)["content"]
        assert reply["status"] == "ok", reply

    def stop(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)


def compare(label, stock, ours):
    stock, ours = statistics.median(stock), statistics.median(ours)
    print(f"{label:<32} stock {stock * 1000:7.1f} ms   codemode {ours * 1000:7.1f} ms   ratio {ours / stock:.2f}")


def trivial_cells(label, kernels):
    compare(label, *zip(*([seconds(k.run, "abs(1)") for k in kernels] for _ in range(CELLS)), strict=True))


def main():
    starts = {"python3": [], "codemode": []}
    for _ in range(STARTS):
        for name, times in starts.items():
            kernel = Kernel(name)
            times.append(seconds(kernel.start))
            kernel.stop()
    compare("Start, to the first reply", *starts.values())
    kernels = stock, ours = Kernel("python3"), Kernel("codemode")
    stock.start()
    ours.start()
    try:
        trivial_cells("A trivial cell", kernels)
        ours.run("await agent.mcp.shop.tools()")
        trivial_cells("The same, once a server is used", kernels)
        for code in ("await agent.mcp.shop.", "await agent.mcp.shop.find_books(genre="):
            times = [seconds(ours.client.complete, code, reply=True) for _ in range(50)]
            print(f"Tab after {code!r}: {statistics.median(times) * 1000:.1f} ms")
    finally:
        stock.stop()
        ours.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        config = Path(home, "mcp.json")
        config.write_text(json.dumps({"mcpServers": {"shop": SHOP}}))
        os.environ.update(CODEMODE_HOME=home, CODEMODE_CONFIG=str(config), IPYTHONDIR=home)
        try:
            main()
        finally:
            subprocess.run([sys.executable, "-m", "codemode", "daemon", "stop"], capture_output=True, check=False)
