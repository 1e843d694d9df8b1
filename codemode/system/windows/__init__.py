"""Implements `codemode.system` for Windows, through pywin32.

The module of the same name in `posix/` says what each function promises. Docstrings here say how Windows differs.
"""
