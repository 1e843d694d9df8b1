"""Turns a function into source that runs by itself, or says what it depends on."""

import ast
import builtins
import contextlib
import inspect
import symtable
import sys
import textwrap
from collections.abc import Iterator
from types import FunctionType, ModuleType

from codemode.errors import ERRORS, McpArgumentError


def standalone_source(function: object) -> str:
    """Return a function's source, with the imports that it needs.

    Raises McpArgumentError if it uses the kernel's variables.
    """
    given, function = function, inspect.unwrap(function) if callable(function) else function
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise McpArgumentError("`save` takes a function that was made with `def`. Pass it without calling it.")
    name = function.__name__
    try:
        source, definition = _at_the_margin(inspect.getsource(function))
        used = set(_global_names(symtable.symtable(source, name, "exec"))) - {name}
    except (OSError, SyntaxError):
        raise McpArgumentError(f"The source of `{name}` cannot be read. Define it in a cell, with no magics.") from None
    if "get_ipython" in used:
        raise McpArgumentError(f"`{name}` uses IPython's `%` or `!`, which a Python file cannot. Use plain Python.")
    if given is not function and not definition.decorator_list:
        raise McpArgumentError(f"`{name}` was not saved, since its source lacks what wraps it. Put that inside it.")
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    scope = function.__globals__ | {variable: cell.cell_contents for variable, cell in cells}
    imports = {
        variable: _import_for(variable, scope)
        for variable in sorted(used)
        if variable in scope or not hasattr(builtins, variable)
    }
    imports |= dict.fromkeys(_changed_defaults(function, definition, vars(builtins) | scope))
    if leant_on := ", ".join(f"`{variable}`" for variable, line in imports.items() if line is None):
        raise McpArgumentError(
            f"`{name}` was not saved, since it uses {leant_on} from this kernel, which a later one will not have. "
            "Make each a parameter, or define it inside the function. Another skill is `agent.skills.NAME`."
        )
    # `import a.b` binds only `a`, and a later kernel's `a` may lack `b`.
    lines = {*filter(None, imports.values())}
    lines |= {
        f"import {module}"
        for module in list(sys.modules)
        if f"import {module.split('.')[0]}" in lines and f"{module}." in source
    }
    return "\n\n\n".join(filter(None, ["\n".join(sorted(lines)), source]))


def _at_the_margin(source: str) -> tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]:
    """Return a function's source without its indentation, and its syntax tree."""
    tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source).body[0]
    definition = tree.body[0] if isinstance(tree, ast.If) else tree
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        raise SyntaxError
    dedented = textwrap.dedent(source) if source[0].isspace() else source
    # That also changes a text of several lines. Writing the tree out does not, but loses the comments.
    with contextlib.suppress(SyntaxError):
        if ast.dump(ast.parse(dedented).body[0]) == ast.dump(definition):
            return dedented, definition
    return f"{ast.unparse(definition)}\n", definition


def _changed_defaults(
    function: FunctionType, definition: ast.FunctionDef | ast.AsyncFunctionDef, scope: dict[str, object]
) -> Iterator[str]:
    """Yield the names among a function's defaults whose value has changed since it was defined."""
    written = [*definition.args.defaults, *filter(None, definition.args.kw_defaults)]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for node, value in zip(written, values, strict=False):
        if isinstance(node, ast.Name) and scope.get(node.id) is not value:
            yield node.id


def _global_names(table: symtable.SymbolTable) -> Iterator[str]:
    """Yield the global names that a scope, or any scope inside it, uses."""
    for symbol in table.get_symbols():
        if symbol.is_global() and (symbol.is_referenced() or symbol.is_declared_global()):
            yield symbol.get_name()
    for child in table.get_children():
        yield from _global_names(child)


def _import_for(name: str, scope: dict[str, object]) -> str | None:
    """Return the line that gives `name` the value that it has here, if an import can."""
    if name == "agent" or name in ERRORS:
        return f"from codemode import {name}"
    value = scope.get(name)
    if isinstance(value, ModuleType):
        module, line = value.__name__, f"import {value.__name__}"
        own = module
    else:
        module, own = str(getattr(value, "__module__", "")), getattr(value, "__name__", name)
        if value is None or getattr(sys.modules.get(module), own, None) is not value:
            module, own = _standard_module_with(name, value), name
        if not module:
            return None
        line = f"from {module} import {own}"
    if module == "__main__":
        return None
    return line if own == name else f"{line} as {name}"


def _standard_module_with(name: str, value: object) -> str:
    """Find the standard module that has this value under this name, since a constant such as `pi` does not say."""
    # Python has one of each of these, so that a module has the same proves nothing.
    if value is None or isinstance(value, int | tuple) or (isinstance(value, str) and value.isidentifier()):
        return ""
    loaded = sorted((module for module in sys.stdlib_module_names & sys.modules.keys() if module[0] != "_"), key=len)
    return next((module for module in loaded if vars(sys.modules[module]).get(name) is value), "")
