"""The images, sounds and embedded files in a result, and saving them."""

import base64
import itertools
import mimetypes
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from codemode.base.text import one_line
from codemode.system.files import write_atomically
from codemode.values import Value

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"|?*\u202a-\u202e\u2066-\u2069\ud800-\udfff]')
_MAX_STEM_BYTES = 150
# Python's own table lacks these, or depends on the machine.
_SUFFIXES = {"image/webp": ".webp", "audio/wav": ".wav", "audio/ogg": ".ogg", "text/markdown": ".md"}


class McpFile(Value):
    """An image, a sound or an embedded resource from a result.

    `data` is its bytes. `name` is safe to use as a file's name, whatever the server called it.
    """

    name: str
    mime_type: str
    data: bytes

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the file to `path`, or under its own name if `path` is a folder. Returns where it is."""
        return save([self], path)[0]

    def __repr__(self) -> str:
        return f"<McpFile {self.name}, {one_line(self.mime_type, 80)}, {len(self.data):,} bytes>"


def files_in(content: Sequence[dict[str, Any]]) -> list[McpFile]:
    """Decode the files in a result's content blocks, and give each a safe name that differs from the others."""
    files: list[McpFile] = []
    taken: dict[str, Iterator[str]] = {}
    for block in content:
        resource = block.get("resource")
        holder = resource if isinstance(resource, dict) else block
        encoded = holder.get("blob", holder.get("data"))
        if isinstance(encoded, str):
            data = _decoded(encoded, block)
        elif holder is resource and isinstance(holder.get("text"), str):
            data = holder["text"].encode(errors="replace")
        else:
            continue
        file = named_file(holder.get("name") or holder.get("uri"), holder.get("mimeType"), data, str(block.get("type")))
        names = taken.setdefault(file.name.casefold(), _numbered(file.name))
        name = next(names)
        while name != file.name and name.casefold() in taken:
            name = next(names)
        taken.setdefault(name.casefold(), itertools.islice(_numbered(name), 1, None))
        files.append(McpFile(name, file.mime_type, data))
    return files


def named_file(uri: object, mime_type: object, data: bytes, otherwise: str) -> McpFile:
    """Return a file whose name is the last part of `uri`: never a path, and never hidden."""
    address = uri if isinstance(uri, str) and not re.match("data:(?!//)", uri) else ""
    if "://" in address:
        address = unquote(re.split(r"[?#]", address)[0])
    name = _safe(address) or _safe(otherwise) or "file"
    stem, suffix = os.path.splitext(name)
    kind = mime_type if isinstance(mime_type, str) and mime_type else mimetypes.guess_type(name)[0]
    if not re.fullmatch(r"\.\w{1,12}", suffix):
        essence = (kind or "").partition(";")[0].strip().lower()
        stem, suffix = name, _SUFFIXES.get(essence) or mimetypes.guess_extension(essence) or ""
    stem = stem.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    return McpFile(stem + suffix, kind or "application/octet-stream", data)


def _safe(address: str) -> str:
    """Reduce a path or URL to its last part, without characters that are unsafe in a file's name."""
    return _UNSAFE.sub("_", address.replace("\\", "/").rstrip("/").rpartition("/")[2]).strip(". ").lstrip("-~")


def _decoded(encoded: str, block: dict[str, Any]) -> bytes:
    """Decode base64, also when it is URL-safe, unpadded or a `data:` URL. Raises ValueError."""
    text = "".join((encoded.partition(",")[2] if encoded.startswith("data:") else encoded).split()).rstrip("=")
    try:
        return base64.b64decode(text.replace("-", "+").replace("_", "/") + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        kind = one_line(str(block.get("type")), 40)
        raise ValueError(f"The server's {kind} block is not valid base64. It is in .content as it was sent.") from None


def _numbered(name: str) -> Iterator[str]:
    """Yield `name`, and then `name-2`, `name-3` and so on without end, keeping its suffix."""
    stem, suffix = os.path.splitext(name)
    yield name
    yield from (f"{stem}-{number}{suffix}" for number in itertools.count(2))


def save(files: Sequence[McpFile], path: str | os.PathLike[str]) -> list[Path]:
    """Write files to `path`, and return where they are.

    `path` is a folder if it is one already, ends in a slash or has no suffix. Otherwise it names the one file.
    """
    target = Path(path).expanduser()
    if target.is_dir() or os.fspath(path).endswith(("/", os.sep)) or not (target.suffix or target.exists()):
        target.mkdir(parents=True, exist_ok=True)
        return [_save_in(target, file) for file in files]
    if len(files) > 1:
        names = one_line(", ".join(file.name for file in files), 200)
        raise ValueError(f"There are {len(files)} files ({names}), so give a folder, or use .files[0].save(path).")
    if target.exists() and not target.is_file():
        target.write_bytes(files[0].data)  # A pipe or a device must not be replaced.
    else:
        write_atomically(target, files[0].data, 0o666)
    return [target]


def _save_in(folder: Path, file: McpFile) -> Path:
    """Save a file in `folder` under its first free name, or reuse an identical file there.

    The server chose the name, so this replaces nothing and follows no link.
    """
    for name in _numbered(_safe(file.name) or "file"):
        path = folder / name
        # Windows takes a name such as NUL for a device, and the data would be lost.
        if os.path.abspath(path).startswith("\\\\.\\"):
            continue
        try:
            opened = path.open("xb")
        except FileExistsError:
            is_alike = not path.is_symlink() and path.is_file() and path.stat().st_size == len(file.data)
            if is_alike and path.read_bytes() == file.data:
                break
            continue
        try:
            with opened:
                opened.write(file.data)
        except BaseException:
            path.unlink()
            raise
        break
    return path
