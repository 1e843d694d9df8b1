"""A tool's parameters, as a Python signature can show them."""

import unicodedata
from dataclasses import dataclass

from codemode.base.names import identifiers
from codemode.schema.arguments import Parameters
from codemode.schema.shape import Shape, as_object, read_shape
from codemode.values import McpTool

# Any more are shown as **kwargs.
_MAX_LISTED = 1000


@dataclass(frozen=True)
class PythonParameter:
    name: str
    # None where only a mapping or ** can pass it.
    identifier: str | None
    required: bool
    shape: Shape
    # A signature has to leave out a parameter with no identifier, so it cannot show the positions after one.
    keyword_only: bool


@dataclass(frozen=True)
class PythonParameters:
    # In positional order: the required ones, then the optional ones.
    listed: list[PythonParameter]
    takes_others: bool

    @property
    def named(self) -> list[PythonParameter]:
        return [parameter for parameter in self.listed if parameter.identifier]

    @property
    def rest(self) -> str | None:
        """A free name for the ** parameter, if the tool needs one."""
        if not self.takes_others and len(self.named) == len(self.listed):
            return None
        name = "kwargs"
        while any(parameter.identifier == name for parameter in self.listed):
            name += "_"
        return name


def _survives(word: str) -> bool:
    """Return whether Python passes on this keyword as it is written."""
    return word != "__debug__" and unicodedata.is_normalized("NFKC", word)


def read_parameters(tool: McpTool) -> PythonParameters:
    """List a tool's parameters in positional order, each with its Python identifier and its shape."""
    shape = as_object(read_shape(tool.input_schema))
    spelt = {name: word if word and _survives(word) else None for name, word in identifiers(shape.fields).items()}
    listed: list[PythonParameter] = []
    # Positions are those that a call gets. Fields that only some of a schema's choices have are given none.
    binding = Parameters(tool.input_schema)
    keyword_only = False
    names, needed = list(dict.fromkeys([*binding.positional, *shape.fields])), set(binding.required)
    for place, name in enumerate(names[:_MAX_LISTED]):
        keyword_only = keyword_only or spelt.get(name) is None or place >= len(binding.positional)
        required = name in needed or (name in shape.required and keyword_only)
        listed.append(PythonParameter(name, spelt.get(name), required, shape.fields.get(name, Shape()), keyword_only))
    # A tool with no parameters is written as tool(), though the call would let others through.
    stated = bool(shape.fields or shape.parts) or tool.input_schema.get("additionalProperties") is True
    return PythonParameters(listed, (shape.open and stated) or len(names) > _MAX_LISTED)
