"""`to_frame()` on 100 MB of text beside pandas alone, and on a tenth of the rows."""

import gc
import io
import json
import random
import time

import pandas

from benchmarks.measure import interleaved, report
from codemode import McpToolResult

MEGABYTES = 100
NAMES = ["kettle", "mug, large", "tray", 'the "best" pot', "Zoë's spoon"]


def orders(count):
    pick = random.Random(0)
    return pandas.DataFrame(
        {
            "id": range(count),
            "customer": [f"customer{pick.randrange(10**6)}@shop.example" for _ in range(count)],
            "item": pick.choices(NAMES, k=count),
            "day": [f"2026-{pick.randint(1, 12):02}-{pick.randint(1, 28):02}" for _ in range(count)],
            "quantity": [pick.randint(1, 500) for _ in range(count)],
            "price": [pick.randint(1, 10**6) / 100 for _ in range(count)],
            "paid": pick.choices([True, False], k=count),
        }
    )


def timed(read, text):
    async def sample():
        gc.collect()
        began = time.perf_counter()
        read(text)
        return [time.perf_counter() - began]

    return sample


def to_frame(text):
    return McpToolResult([{"type": "text", "text": text}]).to_frame()


# For each format: how it is written, and how pandas alone reads it. `read_json` is slower than this on records.
FORMATS = {
    "CSV": (lambda frame: frame.to_csv(index=False), lambda text: pandas.read_csv(io.StringIO(text))),
    "records": (lambda frame: frame.to_json(orient="records"), lambda text: pandas.DataFrame(json.loads(text))),
}


async def main(project):
    for name, (write, read) in FORMATS.items():
        count = MEGABYTES * 10**6 * 10_000 // len(write(orders(10_000)))
        frame = orders(count)
        text, tenth = write(frame), write(frame[: count // 10])
        pandas.testing.assert_frame_equal(to_frame(tenth), read(tenth))
        del frame
        contenders = {"pandas": timed(read, text), "to_frame": timed(to_frame, text), "tenth": timed(to_frame, tenth)}
        medians = await interleaved(contenders, 3)
        report(f"{len(text) / 1e6:.0f} MB of {name}", {key: medians[key] for key in ("pandas", "to_frame")}, "pandas")
        report("  ten times the rows", {key: medians[key] for key in ("tenth", "to_frame")}, "tenth")
