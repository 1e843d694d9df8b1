"""The office server's entry, and a Repl that the tests of a module can share."""

import asyncio
import contextlib
from pathlib import Path

from codemode import Repl
from support.servers import sdk_server


def office(folder, **entry):
    return sdk_server(Path(__file__).with_name("office_server.py"), folder, **entry)


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


class SharedRepl:
    """A Repl with an event loop of its own, since each async test gets a new one."""

    def __init__(self, runner, repl):
        self.wait, self.repl = runner.run, repl

    def run(self, code, **options):
        return self.wait(self.repl.run(code, **options))

    def text(self, code):
        cell = self.run(code)
        assert cell.ok, cell.error.traceback
        return cell.text

    def error(self, code, **options):
        cell = self.run(code, **options)
        assert not cell.ok, cell.text
        return cell.error


@contextlib.contextmanager
def shared_repl(**options):
    with asyncio.Runner() as runner:
        repl = runner.run(Repl(**options).__aenter__())
        try:
            yield SharedRepl(runner, repl)
        finally:
            runner.run(repl.__aexit__())
