"""`agent.view_image`."""

import os
from collections.abc import Iterator
from pathlib import Path

from codemode.errors import McpArgumentError
from codemode.results.drawing import Media, media_in
from codemode.results.files import McpFile
from codemode.results.resources import ResourceContents
from codemode.results.tool_result import McpToolResult

_MAGIC = {b"\x89PNG": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


def view_image(source: object) -> None:
    """Display every image in a result, a content block, a resource, a file or bytes."""
    from IPython.display import display

    images = [media for media in _media(source) if media.mime_type.startswith("image/")]
    if not images:
        raise McpArgumentError(
            f"There is no image in this {type(source).__name__}. "
            "Pass a result that has one, an image block, a resource, a file's path or its bytes."
        )
    for image in images:
        display(image.image_bundle(), raw=True)


def _media(source: object) -> Iterator[Media]:
    """Yield the images and sounds in a result, content block, resource, file, path or bytes, or in a list of those."""
    if isinstance(source, McpToolResult):
        yield from _media(source.content)
    elif isinstance(source, list | tuple):
        for item in source:
            yield from _media(item)
    elif isinstance(source, ResourceContents):
        yield from _media(source.blob)
    elif isinstance(source, McpFile):
        yield from _media(source.data)
    elif isinstance(source, dict):
        yield from filter(None, [media_in(source)])
    elif isinstance(source, str | os.PathLike):
        try:
            yield from _media(Path(source).expanduser().read_bytes())
        except OSError as error:
            raise McpArgumentError(f"Cannot read the image {str(source)[:200]}: {error.strerror}.") from None
    elif isinstance(source, bytes):
        yield from (Media(mime_type, source) for magic, mime_type in _MAGIC.items() if source.startswith(magic))
        if source[:4] == b"RIFF" and source[8:12] == b"WEBP":
            yield Media("image/webp", source)
    elif hasattr(type(source), "__await__"):
        raise McpArgumentError("This call has not run. Add `await` before it.")
