"""What tests do to processes and files, on every system."""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil

from codemode.system.signals import ask_to_end

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and "WINEDEBUG" in os.environ


def kill(pid):
    psutil.Process(pid).kill()


def terminate(process):
    """Ask a Popen of `codemode` to exit in good order. On Windows, its own `terminate` would kill it."""
    if not WINDOWS:
        process.terminate()
    elif process.poll() is None:
        # codemode.exe is a launcher, and Python is its child.
        for member in (process, *psutil.Process(process.pid).children(recursive=True)):
            ask_to_end(member.pid)


def freeze(pid):
    (process := psutil.Process(pid)).suspend()
    # A signal takes effect a moment later, in which the process could still read a request.
    while not WINDOWS and process.status() != psutil.STATUS_STOPPED:
        time.sleep(0.001)


def thaw(pid):
    psutil.Process(pid).resume()


def python_program(path, source):
    """Write a program that runs `source`, and return the path to start it by."""
    if WINDOWS:
        (script := path.with_suffix(".py")).write_text(source, encoding="utf-8")
        (path := path.with_suffix(".cmd")).write_text(f'@"{sys.executable}" "%~dp0{script.name}" %*\n')
    else:
        path.write_text(f"#!{sys.executable}\n{source}")
        path.chmod(0o755)
    return path


def is_private(path):
    """Whether no other user may read or change `path`."""
    if WINDOWS:
        from codemode.system.windows import privacy

        # Under Wine, a file does not inherit its folder's list as it does on Windows.
        deciding = [path, Path(path).parent] if WINE and Path(path).is_file() else [path]
        return any(not privacy.grants_others(privacy._security_of(each), privacy._ANYTHING) for each in deciding)
    return not Path(path).stat().st_mode & 0o077


def _heed_interrupts():
    # A shell has its background jobs ignore the signal.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


# Options for a Popen that is given to `press_ctrl_c`. On Windows, it gets a console of its own.
INTERRUPTIBLE = {"creationflags": subprocess.CREATE_NO_WINDOW} if WINDOWS else {"preexec_fn": _heed_interrupts}
_PRESS = """
import sys, win32api, win32console as console
console.FreeConsole()
console.AttachConsole(int(sys.argv[1]))
win32api.SetConsoleCtrlHandler(None, True)
console.GenerateConsoleCtrlEvent(console.CTRL_C_EVENT, 0)
"""


def press_ctrl_c(process):
    if WINDOWS:
        subprocess.run([sys.executable, "-c", _PRESS, str(process.pid)], check=True, **INTERRUPTIBLE)
    else:
        process.send_signal(signal.SIGINT)


def browser_running(script):
    """A value for BROWSER that runs a Python script, with the address as its argument."""
    return f"{shlex.join([Path(sys.executable).as_posix(), Path(script).as_posix()])} %s"


def let_others_write(path):
    if WINDOWS:
        import win32security

        from codemode.system.windows import privacy

        everyone = privacy._parse(f"D:(A;;FA;;;{privacy.me()})(A;;FA;;;WD)")
        win32security.SetFileSecurity(str(path), win32security.DACL_SECURITY_INFORMATION, everyone)
    else:
        path.chmod(0o777)


def home_variables(folder):
    """The variables that make `folder` the user's home."""
    windows = {"USERPROFILE": folder, "APPDATA": folder / "AppData/Roaming", "LOCALAPPDATA": folder / "AppData/Local"}
    return {name: str(path) for name, path in {"HOME": folder, **(windows if WINDOWS else {})}.items()}


@contextlib.contextmanager
def full_disk(pid):
    """Make every write of a process to a file fail. Only Linux can."""
    process = psutil.Process(pid)
    limits = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, limits)
