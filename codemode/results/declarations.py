"""Finds where a server declares the names and types of its columns, beside the rows."""

from typing import Any

from codemode.results import paths
from codemode.results.layout import Layout
from codemode.results.vocabulary import word

_COLUMNS = ("columns", "columnnames", "cols", "fields", "headers", "header", "schema", "meta", "metadata", "rowtype")
_HOLDERS = ("schema", "meta", "metadata", "resultsetmetadata", "manifest")
_TYPES = ("columntypes", "coltypes", "types", "dtypes", "datatypes")
_NAME = ("name", "columnname", "column", "field", "key", "id", "label", "title")
_TYPE = ("type", "datatype", "typename", "columntype", "dtype", "decltype", "datatypeid", "typecode")


def declared_in(holder: dict[Any, Any], path: str = "", depth: int = 2) -> Layout | None:
    """Look in the object at `path` for declared column names and types.

    Returns a layout whose `header` and `types_from` are the paths to them, or None.
    """
    keys = {word(key): key for key in holder}
    for key in (keys[name] for name in _COLUMNS if name in keys):
        listed = _listed(holder[key], paths.joined(path, key))
        if listed:
            beside = (keys[name] for name in _TYPES if name in keys)
            types_key = next((other for other in beside if _are_types_of(holder[other], holder[key])), None)
            return listed if types_key is None else listed._replace(types_from=paths.joined(path, types_key))
    for key in (keys[name] for name in _HOLDERS if name in keys and depth):
        inner = declared_in(holder[key], paths.joined(path, key), depth - 1) if isinstance(holder[key], dict) else None
        if inner:
            return inner
    for key in (keys[name] for name in (*_TYPES, "schema", "columns") if name in keys):
        types = holder[key]
        if isinstance(types, dict) and types and all(isinstance(name, str) for name in types.values()):
            return Layout(header=paths.joined(path, key), types_from=paths.joined(path, key))
    return None


def _listed(columns: Any, path: str) -> Layout | None:
    """Return the layout for a list of column names, or of objects that describe columns. None for anything else."""
    if not (isinstance(columns, list | tuple) and columns):
        return None
    if all(isinstance(column, str | int) for column in columns):
        return Layout(header=path)
    if not all(isinstance(column, dict) for column in columns):
        return None
    name_key = _shared_key(columns, _NAME, str)
    if name_key is None:
        return None
    type_key = _shared_key(columns, _TYPE, object)
    return Layout(header=f"{path}.*.{name_key}", types_from=None if type_key is None else f"{path}.*.{type_key}")


def _shared_key(columns: list[Any] | tuple[Any, ...], names: tuple[str, ...], kind: type) -> Any:
    """Return the first of `names` under which every column has a value of that kind."""
    keys = {word(key): key for key in columns[0]}
    present = (keys[name] for name in names if name in keys)
    return next((key for key in present if all(key in c and isinstance(c[key], kind) for c in columns)), None)


def _are_types_of(types: Any, columns: list[Any]) -> bool:
    return isinstance(types, dict) or (isinstance(types, list) and len(types) == len(columns))
