"""`codemode run`: a script, a notebook or one cell, on the real kernel."""

import asyncio
import getpass
import os
import re
import textwrap
import threading
import tokenize
from collections import Counter
from concurrent.futures import Future
from pathlib import Path
from typing import Any, NamedTuple

import click

from codemode.base.text import inert, one_line
from codemode.cli import progress
from codemode.cli.output import note, on_terminal, open_agent
from codemode.client.agent import session_of
from codemode.client.offline import whole_process
from codemode.client.offline.lines import read_lines
from codemode.client.offline.whole_process import REPLAY_VARIABLE
from codemode.config.find import ConfigFinder
from codemode.repl.kernel import Kernel, KernelDiedError, Message
from codemode.system import commands, signals
from codemode.system.interrupts import on_ending

_INTERRUPTED = 130
# What the kernel takes for the end of input.
_EOF = "\x04"
_WAIT_FOR_THREADS = "import codemode_kernel.ending as _ending; _ending.wait_for_threads()"


class _Source(NamedTuple):
    code: str
    # Tagged `raises-exception`: as in Jupyter, the run goes on after its error.
    may_fail: bool = False


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-c", "code", metavar="CODE", help="Run this, in place of a file.")
@click.option("--record", metavar="FILE", help="Write the calls and their results to this file.")
@click.option("--replay", metavar="FILE", help="Answer the calls from this recording, with no config or server.")
@click.argument("arguments", nargs=-1, metavar="FILE.py|FILE.ipynb [ARGUMENT]...")
def run(code: str | None, record: str | None, replay: str | None, arguments: tuple[str, ...]) -> int:
    """Run code with `agent` in scope and top-level await, and print its outputs. A notebook's file is not changed."""
    if code is None and not arguments:
        raise click.UsageError("Name a script or a notebook, or pass -c CODE.")
    file = Path(arguments[0]) if code is None else None
    cells = _read_cells(file) if file else [_Source(code or "")]
    if record and (replay or os.environ.get(REPLAY_VARIABLE)):
        raise click.UsageError(f"--record needs real servers, so it does not go with --replay or {REPLAY_VARIABLE}.")
    if replay := replay or os.environ.get(REPLAY_VARIABLE):
        read_lines(Path(replay).expanduser())
        env = os.environ | {REPLAY_VARIABLE: str(Path(replay).expanduser().absolute())}
    else:
        found = session_of(open_agent()).config
        if file and not (found.named and found.settled):
            _mention_config_beside(file, found.path)
        # A config that was merely found must stay so, or running would trust it.
        env = os.environ | ({"CODEMODE_CONFIG": str(found.path)} if found.named and found.settled else {})
    return asyncio.run(_Run(file, list(arguments) if file else ["-c", *arguments], record).all(cells, env))


def _mention_config_beside(file: Path, used: Path) -> None:
    """Warn if there is another config beside the file, since Jupyter would use that one for it."""
    own = ConfigFinder(None, file.absolute().parent).find()
    if own.settled and own.path != used:
        note(
            f"Using {used}, though there is a config beside {file}. "
            f"For that one, run from its folder, or use `codemode --config {commands.quote(str(own.path))} run ...`."
        )


def _read_cells(file: Path) -> list[_Source]:
    """Read a script as one cell, or a notebook's code cells except those tagged `skip-execution`."""
    try:
        if file.suffix.lower() != ".ipynb":
            with tokenize.open(file) as script:
                return [_Source(script.read())]
        import nbformat

        notebook = nbformat.reads(file.read_text(encoding="utf-8-sig"), as_version=4)
        tagged = [(cell.source, cell.metadata.get("tags", ())) for cell in notebook.cells if cell.cell_type == "code"]
        return [_Source(code, "raises-exception" in tags) for code, tags in tagged if "skip-execution" not in tags]
    except OSError as error:
        raise click.UsageError(f"Cannot read {file}: {error.strerror}.") from None
    # nbformat raises whatever its first stumble gives.
    except Exception as error:
        raise click.UsageError(f"{file} is not a script or a notebook: {one_line(str(error), 200)}") from None


class _Run:
    """One `codemode run`: starts a kernel, runs the cells in it, and prints their output."""

    def __init__(self, file: Path | None, argv: list[str], record: str | None) -> None:
        self._record = record
        self._is_notebook = bool(file and file.suffix.lower() == ".ipynb")
        self._script = None if self._is_notebook else file
        self._argv = argv
        # The bars of the latest display of progress, and those of them that have been printed for good.
        self._bars: Counter[str] = Counter()
        self._printed_bars: Counter[str] = Counter()
        self._interrupted = False
        self._pipe_closed = False
        self._exiting = False

    async def all(self, cells: list[_Source], env: dict[str, str]) -> int:
        """Run all the cells in a new kernel, and return the exit code."""
        arguments = [f"--CodemodeKernel.masks_prints={self._is_notebook}", "--CodemodeKernel.has_next_cell=False"]
        # A terminal stays ours, for `input()`.
        self._kernel = kernel = Kernel(env=env, arguments=arguments, shares_stdin=not os.isatty(0))
        try:
            await kernel.start()
            on_ending(self._interrupt)
            if (await kernel.execute(self._preamble(), self._show))["status"] != "ok":
                return 2
            code = await self._run_cells(cells)
            if not (self._is_notebook or self._interrupted):
                await self._end_as_python_does()
        except KernelDiedError as error:
            note(f"error: {error}")
            return _INTERRUPTED if self._interrupted else 1
        finally:
            await kernel.stop()
        if self._interrupted:
            return 0 if self._pipe_closed else _INTERRUPTED
        return code

    async def _run_cells(self, cells: list[_Source]) -> int:
        """Run cells until one fails, exits or is interrupted, and return the exit code."""
        for cell, may_fail in cells:
            if not cell.strip():
                continue
            if self._is_notebook:
                click.secho(textwrap.indent(f"\n{inert(cell)}", ">>> "), dim=True, err=True)
            reply = await self._kernel.execute(cell, self._show, self._ask if on_terminal() else None)
            self._end_progress()
            if self._interrupted:
                break
            if reply["status"] != "ok" and may_fail:
                continue
            if reply["status"] != "ok":
                return _exit_code(reply)
            if any(payload.get("source") == "ask_exit" for payload in reply["payload"]):
                break
            for payload in reply["payload"]:
                self._print(payload.get("data", {}).get("text/plain", ""))
        return 0

    async def _end_as_python_does(self) -> None:
        """Wait for the script's threads, and let the kernel run its exit handlers."""
        await self._kernel.execute(_WAIT_FOR_THREADS, self._show)
        if not self._interrupted:
            self._exiting = True
            await self._kernel.finish()

    def _preamble(self) -> str:
        """Return the code that prepares the kernel: `sys.argv`, `exit`, `__file__` and any recording."""
        lines = [
            f"__import__('sys').argv = {self._argv!r}",
            "__import__('warnings').filterwarnings('ignore', 'To exit: use')",
            # So that the first real cell is number 1.
            "get_ipython().execution_count = 1",
        ]
        if not self._is_notebook:
            # IPython's own would let the lines after it run, and take no exit code.
            lines += ["exit = quit = __import__('sys').exit"]
        if self._record:
            lines += [f"__import__('importlib').import_module({whole_process.__name__!r}).record({self._record!r})"]
        if self._script:
            lines += [f"__file__ = {str(self._script.absolute())!r}"]
            lines += [f"__import__('sys').path.insert(0, {str(self._script.absolute().parent)!r})"]
        return "\n".join(lines)

    async def _ask(self, prompt: str, is_password: bool) -> str:
        # A prompt comes on a channel of its own, and can overtake the output before it.
        await asyncio.sleep(0.05)
        self._end_progress()
        return await _read_answer(prompt, is_password)

    def _interrupt(self) -> None:
        """Interrupt the cell. A second interrupt, or one during exit, kills the kernel."""
        if (self._interrupted or self._exiting) and self._kernel.alive:
            signals.kill(self._kernel.pid)
        self._interrupted = True
        self._kernel.interrupt()

    def _show(self, message: Message) -> None:
        """Print one output message of the kernel's."""
        kind, content = message["msg_type"], message["content"]
        if content.get("metadata", {}).get("codemode", {}).get("progress"):
            self._draw_progress(content["data"]["text/plain"], is_new=kind == "display_data")
            return
        self._end_progress()
        if kind == "stream":
            self._print(content["text"], err=content["name"] == "stderr", nl=False)
        elif kind == "error" and content["ename"] != "SystemExit" and not self._pipe_closed:
            text = inert("\n".join(content["traceback"]))
            self._print(
                re.sub(r"Cell In\[1\]", lambda _: f"File {self._script}", text) if self._script else text, err=True
            )
        # A script's last expression is no output, as under `python`.
        elif kind == "display_data" or (kind == "execute_result" and not self._script):
            text = content["data"].get("text/plain", f"[{', '.join(content['data'])}]")
            if text or len(content["data"]) == 1:
                self._print(text)

    def _print(self, text: str, **how: Any) -> None:
        """Print a cell's output. If the reader has closed the pipe, interrupt the cell."""
        try:
            click.echo(text, **how)
        except BrokenPipeError:
            if not self._pipe_closed:
                self._pipe_closed = True
                self._interrupt()

    @property
    def _unprinted_bars(self) -> str:
        # Each update of a display repeats all of its bars, even those that ended before the last output.
        return "\n".join((self._bars - self._printed_bars).elements())

    def _draw_progress(self, text: str, *, is_new: bool) -> None:
        if is_new:
            self._end_progress()
            self._printed_bars = Counter()
        self._bars = Counter(text.splitlines())
        if progress.is_redrawable():
            progress.draw(self._unprinted_bars)

    def _end_progress(self) -> None:
        """Print each bar's last state, which is all that a log gets of it."""
        if text := self._unprinted_bars:
            if progress.is_redrawable():
                progress.erase()
            self._print(text, err=True)
            self._printed_bars = self._bars


def _exit_code(reply: Message) -> int:
    """Return the exit code for a failed cell: that of its `SystemExit`, as Python would read it, or else 1."""
    if reply["ename"] != "SystemExit":
        return 1
    value = reply["evalue"]
    if value in ("", "None", "False") or re.fullmatch(r"-?\d+", value):
        return int(value) if value[-1:].isdigit() else 0
    note(value)
    return 1


def _read_typed_line() -> str:
    # Unbuffered, since Python's exit would wait for a buffer's lock. Unlike os.read, it gets UTF-8 from any console.
    with open(0, "rb", buffering=0, closefd=False) as terminal:
        return terminal.read(65_536).decode(errors="replace").replace("\r\n", "\n")


async def _read_answer(prompt: str, is_password: bool) -> str:
    """Answer a cell's `input()` by reading a line from the terminal, without blocking the event loop."""
    typed: Future[str] = Future()
    typed.set_running_or_notify_cancel()

    def read() -> None:
        click.echo(prompt, err=True, nl=False)
        try:
            answer = getpass.getpass("") if is_password else _read_typed_line() or _EOF
        except EOFError:
            answer = _EOF
        typed.set_result(answer.removesuffix("\n"))

    # Not to_thread: Python waits for those threads at exit, and this one may wait for ever.
    threading.Thread(target=read, daemon=True).start()
    return await asyncio.wrap_future(typed)
