"""The files that cells have handed to the user, as resources."""

from typing import Any, NamedTuple

import mcp_types as types
from mcp.shared.exceptions import MCPError

from codemode.base.limits import MAX_SENT_FILE_BYTES
from codemode.repl.code_mode import embedded_file
from codemode.results.files import McpFile
from codemode.serve.conversations import Conversation, conversation_of
from codemode.serve.host import Context, token

# Some hosts put an embedded file into the model's context.
_MAX_EMBEDDED_BYTES = 256 * 1024
_KEPT_BYTES = 2 * MAX_SENT_FILE_BYTES
_KEPT_FILES = 100


class _Kept(NamedTuple):
    file: McpFile
    contents: dict[str, Any]
    recipient: Conversation

    def listed(self) -> dict[str, Any]:
        file = self.file
        return {"name": file.name, "uri": self.contents["uri"], "mimeType": file.mime_type, "size": len(file.data)}


class SentFiles:
    """The latest are kept, for the host to read. Each is listed only to the conversation that was sent it."""

    def __init__(self) -> None:
        self._kept: dict[str, _Kept] = {}

    def add(self, recipient: Conversation, file: McpFile) -> dict[str, Any]:
        """Keep a file, and return its block for the reply."""
        block = embedded_file(file, f"codemode://files/{token()[:16]}")
        added = self._kept[block["resource"]["uri"]] = _Kept(file, block["resource"], recipient)
        while len(self._kept) > _KEPT_FILES or sum(len(kept.file.data) for kept in self._kept.values()) > _KEPT_BYTES:
            del self._kept[next(iter(self._kept))]
        return block if len(file.data) <= _MAX_EMBEDDED_BYTES else {"type": "resource_link", **added.listed()}

    async def list(self, context: Context, params: object) -> types.ListResourcesResult:
        asker = conversation_of(context)
        own = [kept.listed() for kept in self._kept.values() if kept.recipient == asker]
        return types.ListResourcesResult.model_validate({"resources": own})

    async def list_templates(self, context: Context, params: object) -> types.ListResourceTemplatesResult:
        """List no templates. Some hosts ask every server that has resources, and take an error for a failed start."""
        return types.ListResourceTemplatesResult(resource_templates=[])

    async def read(self, context: Context, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        if params.uri not in self._kept:
            raise MCPError(types.INVALID_PARAMS, "That file is not kept any more. Have the agent send it again.")
        return types.ReadResourceResult.model_validate({"contents": [self._kept[params.uri].contents]})
