"""Serves Python functions as MCP tools: `serve_tools`, and the files that `codemode export` is given."""

from __future__ import annotations

import glob
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import anyio

from codemode.agents.functions import FunctionTool, ToolSpec, by_name, function_server, tool_name
from codemode.base.names import suggestion
from codemode.display import observer
from codemode.errors import McpConfigError
from codemode.serve.lines import serve_lines
from codemode.serve.stdio import claim_stdio


def serve_tools(tools: Iterable[ToolSpec]) -> None:
    """Serve functions over MCP on stdio, until stdin closes.

    Each is a function, or a mapping with a `handler` and any of `name`, `description` and `input_schema`.
    """
    server = function_server(by_name(map(FunctionTool, tools)))
    with claim_stdio() as wire:
        anyio.run(serve_lines, server, *wire)


def export(patterns: Sequence[str], only: Sequence[str], environ: Mapping[str, str]) -> None:
    """Import the files that `patterns` name, and serve their functions on stdio: all, or those in `only`."""
    os.environ.update(environ)
    with claim_stdio() as wire:
        functions = [found for file in _files(patterns or ["tools"]) for found in _functions(_load(file))]
        tools = by_name(_tools(functions, [tool_name(name) for name in only]))
        if not tools:
            raise McpConfigError("Those files define no function to export. Define one whose name has no leading `_`.")
        anyio.run(serve_lines, function_server(tools), *wire)


def _tools(functions: list[tuple[str, Callable[..., Any]]], only: list[str]) -> Iterator[FunctionTool]:
    """Make a tool of each function, or of those in `only`.

    One that cannot be a tool is skipped, unless it was asked for.
    """
    # A package's __all__ may name again what one of its modules defines.
    distinct = {(tool_name(name), id(function)): (tool_name(name), function) for name, function in functions}
    named = list(distinct.values())
    known = [name for name, _ in named]
    for name in only:
        if name not in known:
            raise McpConfigError(f"--tools names `{name}`, which those files do not export.{suggestion(name, known)}")
    for name, function in named:
        if name in only or not only:
            try:
                yield FunctionTool({"name": name, "handler": function})
            except McpConfigError as error:
                if only:
                    raise
                observer.current.notice(f"Left out: {error}")


def _files(patterns: Sequence[str]) -> list[Path]:
    """Expand files, folders and globs to Python files, leaving out hidden and private ones."""
    files: list[Path] = []
    for pattern in map(os.path.expanduser, patterns):
        path = Path(pattern)
        if path.is_file():
            files.append(path)
            continue
        matches = path.glob("*.py") if path.is_dir() else map(Path, glob.glob(pattern, recursive=True))
        found = [file for file in sorted(matches) if file.suffix == ".py" and not file.name.startswith(("_", "."))]
        if not found:
            raise McpConfigError(f"There is no Python file at `{pattern}`. Name a file, a folder or a glob.")
        files += found
    return list(dict.fromkeys(file.resolve() for file in files))


def _load(file: Path) -> ModuleType:
    """Import a file so that it finds its neighbours, by plain or relative import, and shadows no installed module."""
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    # One that a neighbour has imported must not run a second time.
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get("__file__") == str(file):
            return module
    package = f"_codemode_export_{sys.path.index(str(file.parent))}"
    if package not in sys.modules:
        sys.modules[package] = ModuleType(package)
        sys.modules[package].__path__ = [str(file.parent)]
    spec = importlib.util.spec_from_file_location(f"{package}.{file.stem}", file)
    if spec is None or spec.loader is None:
        raise McpConfigError(f"{file} is not a Python file. Name one that ends in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    plain = file.stem not in sys.modules and file.stem.isidentifier() and importlib.util.find_spec(file.stem)
    if plain and plain.origin == str(file):
        sys.modules[file.stem] = module
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)]
        where = f"{file}, line {lines[-1]}" if lines else str(file)
        raise McpConfigError(f"Could not import {where}: {type(error).__name__}: {error}") from error
    return module


def _functions(module: ModuleType) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Yield the functions that a module exports: those in its `__all__`, or else its own public ones."""
    listed = getattr(module, "__all__", None)
    for name in list(vars(module)) if listed is None else listed:
        if not hasattr(module, name):
            raise McpConfigError(f"`__all__` in {module.__file__} names `{name}`, which is not defined there.")
        value = getattr(module, name)
        if not callable(value) or inspect.isclass(value):
            continue
        is_own = inspect.isfunction(inspect.unwrap(value)) and value.__module__ == module.__name__
        if listed is not None or (is_own and not name.startswith("_")):
            yield name, value
