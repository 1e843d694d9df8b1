"""What the unruly server says has happened to it."""

import json
import sys
from pathlib import Path

from support.project import eventually
from support.servers import crm, unruly


class Ledger:
    def __init__(self, path):
        self.path = path
        path.touch()

    def server(self, *flags, **entry):
        return unruly("--ledger", self.path, *flags, **entry)

    def crm(self, *flags, **entry):
        return crm("--ledger", self.path, *flags, **entry)

    def bank(self, *flags, **entry):
        script = Path(__file__).with_name("bank_server.py")
        return {"command": sys.executable, "args": [str(script), "--ledger", str(self.path), *flags], **entry}

    def plan_endings(self, endings):
        """By customer, how the bank's charges end, one after another. Later ones work."""
        Path(f"{self.path}.endings").write_text(json.dumps(endings))

    def charged(self):
        return sorted(self.pids("charge"))

    def lines(self, prefix=""):
        return [line for line in self.path.read_text().splitlines() if line.startswith(prefix)]

    def pids(self, kind="start"):
        return [int(line.split()[1]) for line in self.lines(f"{kind} ")]

    def wait_for(self, prefix, count=1):
        eventually(lambda: len(self.lines(prefix)) >= count)
