"""What the daemon needs to know about a reply. The rest of it passes through unread."""

import contextlib
from typing import Any

import msgspec

from codemode.base.limits import MAX_DEPTH, MIB, too_deep
from codemode.contracts.answer import Answer
from codemode.delivery.decide import STATE_META_KEY
from codemode.delivery.outcome import READ_DONE, Outcome
from codemode.errors import McpConnectionError, McpError, McpProtocolError, McpToolError
from codemode.results.tool_result import McpToolResult
from codemode.wire.lenient import decode_leniently
from codemode.wire.receipts import Memory, Planned
from codemode_daemon.policy.exposure import ExposedTool
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.wording import with_advice
from codemode_daemon.transports.channel import Params, RpcError
from codemode_daemon.transports.connection import Connection


class _Block(msgspec.Struct, gc=False):
    """Any object. Its other fields are skipped."""

    type: Any = None
    text: msgspec.Raw = msgspec.Raw()


class Outline(msgspec.Struct, rename="camel", gc=False):
    """The few fields of a result that the daemon reads."""

    content: list[_Block] | None = None
    result_type: Any = None
    is_error: Any = False
    input_requests: Params | None = None
    request_state: Any = None
    task: Any = None
    structured_content: msgspec.Raw = msgspec.Raw()
    tool_result: msgspec.Raw = msgspec.Raw()
    meta: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="_meta")


_OUTLINE = msgspec.json.Decoder(Outline)
_RESULT_TYPES = (None, "complete", "input_required", "task")
_ANYTHING = msgspec.json.Decoder()
# A report of a failure is short. Of a longer result, only the opening is read, unless a contract needs more.
_MAX_READ_BYTES = 128 * 1024
_OPENING_BYTES = 400


class Reply(msgspec.Struct, frozen=True, gc=False):
    """A result as the server wrote it, and what has been read of it."""

    raw: msgspec.Raw
    outline: Outline
    # `decide_outcome` sets this, unless no server was asked.
    outcome: Outcome = READ_DONE
    memory: Memory | None = None
    planned: Planned | None = None

    @property
    def is_remembered(self) -> bool:
        return self.memory is not None and self.memory.time is not None


def answer_in(reply: Reply, *, whole: bool) -> Answer:
    """Extract a result's text and structured content, from which its outcome is decided.

    Unless `whole`, only the opening of a large result is read.
    """
    outline = reply.outline
    texts = [block.text for block in outline.content or () if block.type == "text" and block.text]
    if not whole and len(reply.raw) > _MAX_READ_BYTES:
        return Answer(bytes(memoryview(texts[0])[1:_OPENING_BYTES]).decode(errors="ignore") if texts else "")
    text = "\n".join([value for value in map(_value, texts) if isinstance(value, str)])
    structured = _value(outline.structured_content) if outline.structured_content else None
    return Answer(text, structured, reported_state=_reported_state(outline) if outline.meta else None)


def answer_in_error(error: McpError, reply: Reply | None) -> Answer:
    """Extract what an error says, as `answer_in` does. `reply` is the result that had `isError`, if any."""
    if isinstance(error, RpcError):
        return Answer(
            error.server_message,
            {"code": error.code, "message": error.server_message, "data": error.data},
            True,
            error.code,
        )
    if reply is None:
        return Answer(error.args[0], is_error=True)
    answer = answer_in(reply, whole=True)
    answer.is_error = True
    if isinstance(error, McpToolError) and not answer.text:
        answer.text = _embedded_text(error.content)
    return answer


def _value(raw: msgspec.Raw) -> Any:
    try:
        return decode_leniently(_ANYTHING, raw)
    except (ValueError, RecursionError):
        return None


def _reported_state(outline: Outline) -> str | None:
    """Return the state that the server itself reports in the result's `_meta`, if any."""
    meta = _value(outline.meta)
    state = meta.get(STATE_META_KEY) if isinstance(meta, dict) else None
    return state if isinstance(state, str) else None


def read(name: str, raw: msgspec.Raw) -> Reply:
    """Read the outline of a server's result, converting outdated forms. Raises McpProtocolError if it is invalid."""
    try:
        outline = decode_leniently(_OUTLINE, raw)
    except (ValueError, RecursionError) as error:
        cause = error if len(raw) else "it has neither a result nor an error"
        raise McpProtocolError(f"{name} answered, but its reply is not valid: {cause}. Tell its author.") from None
    if outline.result_type not in _RESULT_TYPES:
        kind = mask(repr(outline.result_type))[:60]
        raise McpProtocolError(f"{name} answered with the `resultType` {kind}, which codemode does not know.")
    blocks = outline.content
    if blocks:
        is_outdated = blocks[0].type in ("json", "error")
    else:
        is_outdated = bool(outline.tool_result) and not outline.structured_content
    if is_outdated:
        with contextlib.suppress(ValueError, RecursionError):
            raw = msgspec.Raw(msgspec.json.encode(_in_todays_form(decode_leniently(_ANYTHING, raw))))
            outline = _OUTLINE.decode(raw)
    return Reply(raw, outline)


def _in_todays_form(result: Params) -> Params:
    """Convert a result that would pass for an empty one: a draft's `toolResult`, or block types that SDKs made up."""
    if not result.get("content"):
        inner = result.pop("toolResult")
        blocks = inner.get("content") if isinstance(inner, dict) else None
        is_whole = isinstance(blocks, list) and all(isinstance(block, dict) and "type" in block for block in blocks)
        result |= inner if is_whole else {"content": [{"type": "json", "json": inner}]}
    for block in result["content"]:
        if block.get("type") == "error" and isinstance(block.get("text"), str):
            block["type"], result["isError"] = "text", True
        elif block.get("type") == "json" and "json" in block:
            value = block["json"]
            block.update(type="text", text=value if isinstance(value, str) else msgspec.json.encode(value).decode())
    return result


def tool_error(tool: ExposedTool, raw: msgspec.Raw) -> McpToolError:
    """Build the McpToolError for a result that has `isError`, with its text masked."""
    name = tool.name
    fields = decode_leniently(_ANYTHING, raw)
    if too_deep(fields):
        return McpToolError(f"{name} reported an error that nests more than {MAX_DEPTH} deep.")
    content = fields.get("content")
    blocks = [block for block in content if isinstance(block, dict)] if isinstance(content, list) else []
    result = McpToolResult(blocks, fields.get("structuredContent"))
    # The message repeats the content, and both must fit in one frame.
    text = (
        mask(result.text or _embedded_text(blocks), tool.server)[: MIB // 16]
        or f"{name} reported an error, without any text. See `.content` and `.structured_content`."
    )
    error = McpToolError(text, content=blocks, structured_content=result.structured_content)
    return with_advice(error, era_hint(text))


def _embedded_text(blocks: list[Params]) -> str:
    """Join the texts of the resources that are embedded in these blocks."""
    resources = [block["resource"] for block in blocks if isinstance(block.get("resource"), dict)]
    return "\n".join(resource["text"] for resource in resources if isinstance(resource.get("text"), str))


def era_hint(text: str) -> str | None:
    """Return advice if an error's text shows that a tool asks its questions in the other protocol era's way."""
    if "no back-channel" in text:
        return 'This tool asks its questions the older way. Set "protocol": "legacy" on the server.'
    if "Handler returned an invalid result" in text:
        return 'If this tool asks questions the newer way, set "protocol": "modern" on the server.'
    return None


def pages_to_visit(error: RpcError) -> list[Params]:
    """Return the web pages that an error asks a person to visit, as URL questions."""
    pages = error.data.get("elicitations") if isinstance(error.data, dict) else None
    return [page | {"mode": "url"} for page in pages if isinstance(page, dict)] if isinstance(pages, list) else []


def rejects_state(error: RpcError) -> bool:
    """Return whether the SDK refused the request's state before the tool saw it. Words would be no proof."""
    return isinstance(error.data, dict) and error.data.get("reason") == "invalid_request_state"


def roots_in(input_requests: Params, connection: Connection | None) -> Params:
    """Answer those requests that ask for roots, if the entry offers any."""
    roots = connection.channel.roots if connection else []
    asking = (
        key
        for key, request in input_requests.items()
        if isinstance(request, dict) and request.get("method") == "roots/list"
    )
    return {key: {"roots": roots} for key in asking} if roots else {}


def questions_in(name: str, input_requests: Params) -> dict[str, Params]:
    """Return the questions among a server's requests. Raises McpProtocolError for any other kind of request."""
    questions = {}
    for key, request in input_requests.items():
        method, params = (request.get("method"), request.get("params")) if isinstance(request, dict) else (None, None)
        if method == "roots/list":
            raise McpProtocolError(f'{name} asks which folders it may use. Name them in its entry: "roots": ["."].')
        if method != "elicitation/create" or not isinstance(params, dict):
            raise McpProtocolError(f"{name} asks for {str(method)[:60]}, which codemode does not offer.")
        questions[key] = params
    return questions


def lost_work(cause: McpError) -> McpConnectionError:
    """Build the error for work that has begun and can no longer be followed. Its outcome is always unknown."""
    lost = McpConnectionError(cause.args[0], outcome_unknown=True)
    if isinstance(cause, McpConnectionError):
        lost.exit_code, lost.stderr = cause.exit_code, cause.stderr
    return lost
