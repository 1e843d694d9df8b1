"""The `codemode` command.

Start with `main.py`, which lists the commands and maps errors to exit codes. Each command has a file in `commands/`,
and they share `arguments.py` and `output.py`.
"""
