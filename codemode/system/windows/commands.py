"""Finds programs, and splits and quotes words, by Windows' rules.

A program is recognized by its extension, the names of variables ignore case, and a backslash escapes nothing.
"""

import os
import re
import shlex
import sys

assert sys.platform == "win32"

HOW_TO_MAKE_EXECUTABLE = "Name its interpreter as the command, and this file in `args`"
SYSTEM_VARIABLES: tuple[str, ...] = (
    *("SYSTEMROOT", "SYSTEMDRIVE", "WINDIR", "COMSPEC", "PATHEXT", "OS", "TEMP", "TMP", "PSMODULEPATH"),
    *("USERNAME", "USERDOMAIN", "USERPROFILE", "HOMEDRIVE", "HOMEPATH", "APPDATA", "LOCALAPPDATA", "COMPUTERNAME"),
    *("PROGRAMDATA", "ALLUSERSPROFILE", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "COMMONPROGRAMFILES"),
    *("PROCESSOR_ARCHITECTURE", "NUMBER_OF_PROCESSORS"),
)
# The rest of PATHEXT is left out, because `server.js` would be given to Windows Script Host.
_EXTENSIONS = (".com", ".exe", ".bat", ".cmd")


def variable_name(name: str) -> str:
    return name.upper()


def is_path(command: str) -> bool:
    return os.path.basename(command) != command


def find_program(command: str | os.PathLike[str], search_path: str | None = None) -> str | None:
    # `shutil.which` would look in the current folder first, and might find the shell script beside `npx.cmd`.
    command = os.fspath(command)
    names = [command] if command.lower().endswith(_EXTENSIONS) else [command + ending for ending in _EXTENSIONS]
    if not is_path(command):
        listed = os.environ.get("PATH", "") if search_path is None else search_path
        folders = [folder.strip('"') for folder in listed.split(os.pathsep)]
        names = [os.path.join(folder, name) for folder in folders if os.path.isabs(folder) for name in names]
    # The Microsoft Store's `python.exe` is a link that cannot be followed.
    return next((name for name in names if os.path.lexists(name) and not os.path.isdir(name)), None)


def split(line: str, *, comments: bool = False) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split = True
    words.escape = ""
    words.commenters = "#" if comments else ""
    return list(words)


def quote(word: str) -> str:
    if re.fullmatch(r"[\w+=:./\\-]+", word):
        return word
    # cmd and PowerShell both take double quotes, but expand some things inside them. Single quotes are PowerShell's.
    return shlex.quote(word) if re.search(r'["$%`]', word) else f'"{word}"'
