"""What tests do to processes and files, on every system."""

import sys
from pathlib import Path

import psutil

WINDOWS = sys.platform == "win32"


def kill(pid):
    psutil.Process(pid).kill()


def freeze(pid):
    psutil.Process(pid).suspend()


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

        return not privacy.grants_others(privacy._security_of(path), privacy._ANYTHING)
    return not Path(path).stat().st_mode & 0o077
