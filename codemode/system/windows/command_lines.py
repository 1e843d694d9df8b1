"""Turns a program and its arguments into the single line of text that Windows starts it with."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence

assert sys.platform == "win32"

import win32api

from codemode.system import batch_files


def prepare(command: Sequence[str], env: Mapping[str, str]) -> tuple[str, str, dict[str, str]]:
    """Return the program to start, its command line and its environment. Raises ValueError."""
    # Windows drops dots and spaces from the end of a name, so `x.cmd.` is a batch file. `abspath` drops them too.
    program = os.path.abspath(command[0])
    name = os.path.basename(program).lower()
    arguments = None
    if name.endswith((".bat", ".cmd")):
        arguments = batch_files.line_for_batch([program, *command[1:]])
        program = os.path.join(win32api.GetSystemDirectory(), "cmd.exe")
    elif name == "cmd.exe":
        arguments = batch_files.line_for_cmd(command[1:], env)
    if arguments is None:
        return program, subprocess.list2cmdline([program, *command[1:]]), dict(env)
    return program, f'"{program}" {arguments}', {**env, batch_files.PERCENT_VARIABLE: "%"}
