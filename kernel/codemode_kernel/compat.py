"""Every use of a private hook of IPython, ipykernel or `threading`. An upgrade may take any of them away."""

import contextlib
import re
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

import IPython

# The methods that we override: one shows the help of `name?`, the other wraps each cell that awaits.
INSPECT = "_inspect"
CANCEL_ON_SIGINT = "_cancel_on_sigint"
SHOWS_NOTES = IPython.version_info >= (8, 14)


def missing_hooks(shell: Any) -> list[str]:
    """Return the names of the hooks that this process lacks.

    What rests on one is left out, or done as IPython does it.
    """
    wanted = [(shell, name) for name in (INSPECT, "_get_exc_info", "_showtraceback", "run_ast_nodes")]
    # Before it kept what is printed, there was nothing to stop.
    if hasattr(shell.history_manager, "outputs"):
        wanted.append((shell, "_tee"))
    wanted += [(threading, "_threading_atexits")]
    if kernel := getattr(shell, "kernel", None):
        wanted += [(kernel, CANCEL_ON_SIGINT), (kernel, "_process_children")]
    if type(sys.stdout).__module__ == "ipykernel.iostream":
        wanted += [(sys.stdout, "_buffer_lock")]
        if getattr(sys.stdout, "_should_watch", False):
            wanted.append((sys.stdout, "watch_fd_thread"))
    return [name for owner, name in wanted if not hasattr(owner, name)]


def can_show_errors(shell: Any) -> bool:
    return hasattr(shell, "_get_exc_info") and hasattr(shell, "_showtraceback")


def show_error(shell: Any, error: BaseException, lines: list[str]) -> None:
    """Send `lines` as the cell's traceback, and make `error` what %debug and sys.last_value see."""
    shell._get_exc_info((type(error), error, error.__traceback__))
    shell._showtraceback(type(error), error, lines)


def cell_label(shell: Any, filename: str) -> str | None:
    """Return what to call the cell whose code has this file name. None if it is a real file's."""
    if hasattr(shell.compile, "format_code_name"):
        return " ".join(shell.compile.format_code_name(filename) or ()) or None
    # IPython 7 does not keep a cell's number.
    return "Cell" if re.search(r"[/\\]ipykernel_\d+[/\\]\d+\.py$", filename) else None


def stop_keeping_output(shell: Any) -> None:
    """Stop IPython from keeping a copy of everything printed, which it does without limit."""
    shell._tee = lambda channel: contextlib.nullcontext()


def write_lock(stream: Any) -> Any:
    """Return the lock that an output stream takes for every write, or None."""
    return getattr(stream, "_buffer_lock", None)


def descriptor_reader(stream: Any) -> threading.Thread | None:
    """Return the thread that passes on what is written to the stream's descriptor."""
    return getattr(stream, "watch_fd_thread", None)


def route_interrupt_events(interrupt: Callable[[], None]) -> None:
    """Have ipykernel call `interrupt` at an interrupt event, which stands for SIGINT where there are no signals."""
    if poller := sys.modules.get("ipykernel.parentpoller"):
        vars(poller)["interrupt_main"] = interrupt


def in_cell_code(frame: FrameType | None) -> bool:
    """Return whether IPython would catch an exception raised in `frame`, and report it as the cell's."""
    while frame and frame.f_code.co_name != "run_ast_nodes":
        frame = frame.f_back
    return frame is not None


def finish_executors() -> None:
    """Have each executor finish its queue and let its idle workers go, as it does at exit."""
    for hook in reversed(getattr(threading, "_threading_atexits", [])):
        hook()


def spare_console_host(kernel: Any) -> None:
    """Keep ipykernel from killing Windows' `conhost.exe` with the kernel's other children at shutdown.

    That process hosts the kernel's hidden console. The kernel can die with it, before its exit handlers have run.
    """
    find_children = getattr(kernel, "_process_children", None)
    if find_children:
        kernel._process_children = lambda: [child for child in find_children() if not _is_console_host(child)]


def _is_console_host(process: Any) -> bool:
    # It is imported here, so that it does not slow the kernel's start.
    import psutil

    try:
        return bool(process.name().lower() == "conhost.exe")
    except psutil.Error:
        return False
