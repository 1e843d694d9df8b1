"""The JSON Schema of mcp.json, for editors. `python -m codemode.config.json_schema` writes it again."""

import ast
import inspect
import json
from itertools import pairwise
from pathlib import Path
from typing import Any

from pydantic import Field

from codemode.config.models import Model, Profile, ServerEntry, Settings

SCHEMA_FILE = Path(__file__).with_name("mcp.schema.json")


class _File(Model):
    """The MCP servers of a project, for codemode."""

    mcp_servers: dict[str, ServerEntry] = Field({})
    """By name."""
    codemode: Settings = Settings()


def generate() -> str:
    """Generate the JSON Schema of the config file, as text, for editors."""
    schema: dict[str, Any] = _File.model_json_schema()
    definitions = schema["$defs"]
    for described in Model.__subclasses__():
        _add_descriptions(described, schema if described is _File else definitions[described.__name__])
    # Broken is what the reader makes of a wrong profile, and nothing that a file can say.
    del definitions["Broken"]
    definitions["Settings"]["properties"]["profiles"]["additionalProperties"] = {"$ref": f"#/$defs/{Profile.__name__}"}
    # Other clients' keys are understood or ignored, and so are no mistake.
    for lenient in (schema, definitions["ServerEntry"], definitions["OAuth"]):
        del lenient["additionalProperties"]
    for model in (schema, *definitions.values()):
        for field in model["properties"].values():
            field.pop("title", None)
    schema.update(title="mcp.json", allowComments=True, allowTrailingCommas=True)
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}, indent=2) + "\n"


def _add_descriptions(model: type[Model], schema: dict[str, Any]) -> None:
    """Describe each property by the docstring under its field.

    pydantic can do this too, but on import, where it would double the time that the models take.
    """
    [definition] = ast.parse(inspect.getsource(model)).body
    assert isinstance(definition, ast.ClassDef)
    for statement, following in pairwise(definition.body):
        match statement, following:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(description))):
                schema["properties"][model.model_fields[name].alias]["description"] = description


if __name__ == "__main__":
    SCHEMA_FILE.write_text(generate())
