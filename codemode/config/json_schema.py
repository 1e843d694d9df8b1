"""The JSON Schema of mcp.json, for editors. `python -m codemode.config.json_schema` writes it again."""

import json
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


if __name__ == "__main__":
    SCHEMA_FILE.write_text(generate())
