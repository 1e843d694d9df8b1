"""Displays a tool's result in a notebook or as plain text: its text, JSON, images, audio and links."""

from __future__ import annotations

import base64
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from codemode.base.limits import MIB
from codemode.base.masking import MASKED_NOTE, RECEIVED, masked
from codemode.base.text import inert, one_line
from codemode.display.markup import BAD, MUTED, Bundle, Piece, block, bundle, line, link
from codemode.results.data_view import data_view

if TYPE_CHECKING:
    from codemode.values import ToolResultLike as McpToolResult

_MAX_CHARS = 10_000
_MAX_BLOCKS = 50
_MAX_MEDIA_BYTES = 10 * MIB
# As outputs of their own. SVG can hold script, so it is only ever shown through <img>, where none runs.
_RASTER = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MEDIA_TYPE = re.compile(r"(image|audio)/[a-z0-9.+-]{1,40}")


class Media(NamedTuple):
    mime_type: str
    data: bytes

    def __str__(self) -> str:
        size = len(self.data)
        return f"[{self.mime_type}, {f'{size / 1000:,.0f} kB' if size >= 1000 else f'{size} bytes'}]"

    @property
    def encoded(self) -> str:
        return base64.b64encode(self.data).decode()

    def piece(self) -> Piece:
        source = f"data:{self.mime_type};base64,{self.encoded}"
        if self.mime_type.startswith("audio/"):
            return Piece(str(self), f'<audio controls src="{source}"></audio>')
        return Piece(str(self), f'<img alt="{self}" src="{source}" style="max-width:100%;display:block;margin:.3em 0">')

    def image_bundle(self) -> Bundle:
        """Draw an image as an output of its own, or as HTML if it is no raster format."""
        return (
            {"text/plain": str(self), self.mime_type: self.encoded}
            if self.mime_type in _RASTER
            else bundle(self.piece())
        )


def media_in(content: dict[str, Any]) -> Media | None:
    """Return the image or sound in a content block, if it holds a well-formed one."""
    resource = content.get("resource")
    holder = resource if isinstance(resource, dict) else content
    mime_type = str(holder.get("mimeType")).partition(";")[0].strip().lower()
    encoded = holder.get("data") or holder.get("blob")
    if not (_MEDIA_TYPE.fullmatch(mime_type) and isinstance(encoded, str)):
        return None
    try:
        return Media(mime_type, base64.b64decode("".join(encoded.split()), validate=True))
    except ValueError:
        return None


def _indented(text: str) -> str:
    """JSON that came on one long line is easier to read on several."""
    if text[:1] in ("{", "[") and 100 < len(text) < MIB and "\n" not in text:
        try:
            return msgspec.json.format(text, indent=2)
        except (ValueError, RecursionError):
            pass
    return text


def _parts(result: McpToolResult) -> Iterator[str | Media | Piece]:
    """Yield what there is to show of each content block, and the structured content if there is no text."""
    for content in result.content:
        resource = content.get("resource")
        if media := media_in(content):
            yield media
        elif content.get("type") == "text":
            yield str(content.get("text", ""))
        elif content.get("type") == "resource_link":
            yield link(str(content.get("uri")), str(content.get("title") or content.get("name") or ""))
        elif isinstance(resource, dict):
            yield link(str(resource.get("uri")))
            yield str(resource.get("text", "[binary data: see .files]"))
        else:
            yield line(f"[{one_line(str(content.get('type')), 40)} content: see .content]", MUTED)
    if result.structured_content is not None and not result.text:
        yield msgspec.json.encode(result.data).decode()


def whole_text(result: McpToolResult) -> str:
    return "\n".join(part.plain if isinstance(part, Piece) else inert(str(part)) for part in _parts(result))


def result_bundle(result: McpToolResult) -> Bundle:
    """Draw the whole result as one notebook output."""
    parts, table = _drawn(result)
    shown = bundle(*(part.piece() if isinstance(part, Media) else part for part in parts))
    if table:
        shown["text/html"] = bundle(*table)["text/html"]
    # For frontends that show no HTML.
    image = next(filter(_is_raster, parts), None)
    return shown | {image.mime_type: image.encoded} if isinstance(image, Media) else shown


def result_outputs(result: McpToolResult) -> list[Bundle]:
    """Draw a result with images as several outputs, the last of which has all of the plain text.

    The list is empty for a result without images.

    An export to HTML escapes an <img> inside an output's markup, and keeps an output that is an image.
    """
    if not any(content.get("type") != "text" for content in result.content):
        return []
    parts, _ = _drawn(result)
    if not any(map(_is_raster, parts)):
        return []
    outputs: list[Bundle] = []
    for is_raster, run in itertools.groupby(parts, _is_raster):
        if is_raster:
            outputs += [part.image_bundle() for part in run if isinstance(part, Media)]
        else:
            outputs.append(bundle(*(part.piece() if isinstance(part, Media) else part for part in run)))
    plain = "\n".join(str(part) if isinstance(part, Media) else part.plain for part in parts)
    return [output | {"text/plain": plain if output is outputs[-1] else ""} for output in outputs]


def _is_raster(part: Media | Piece) -> bool:
    return isinstance(part, Media) and part.mime_type in _RASTER


def _drawn(result: McpToolResult) -> tuple[list[Media | Piece], list[Piece]]:
    """Lay out a result for display, shortened and with secrets masked.

    Returns its pieces; and, if it is a table, the pieces that replace them in HTML.
    """
    pieces: list[Media | Piece] = []
    chars, media_bytes, shortened = _MAX_CHARS, _MAX_MEDIA_BYTES, False
    hid_secret = False
    for part in _parts(result):
        if len(pieces) >= _MAX_BLOCKS or chars <= 0:
            shortened = True
            break
        if isinstance(part, str):
            text = masked(part, RECEIVED)
            hid_secret |= text != part
            text = _indented(text)
            pieces.append(block(text[:chars]))
            chars -= len(text)
        elif isinstance(part, Piece):
            pieces.append(part)
        elif len(part.data) > media_bytes:
            pieces.append(line(f"{part} is too large to show: see .files and .save()", MUTED))
        else:
            media_bytes -= len(part.data)
            pieces.append(part)
    if shortened or chars < 0:
        size = f"{len(result.text):,} characters of text"
        if len(result.content) > 1:
            size += f" in {len(result.content):,} blocks"
        pieces.append(line(f"… shortened. The result has {size}, whole in .text, .data and .content", MUTED))
    if hid_secret:
        pieces.append(line(MASKED_NOTE, MUTED))
    if result.failure:
        return [line("This result counts as a failure: see .failure", f"color:{BAD}"), *pieces], []
    table, notes = ([], []) if hid_secret else data_view(result)
    return [*(pieces or [line("(an empty result)", MUTED)]), *notes], table and table + notes
