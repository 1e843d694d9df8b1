"""How `serve` runs cells."""

from typing import Literal

import msgspec


class CellOptions(msgspec.Struct, frozen=True, rename="camel"):
    """Paths are absolute."""

    config: str | None
    profile: str | None
    sandbox: Literal["auto", "on", "off"]
    workdir: str | None
    transcript: str | None
    reply_after_s: float
    idle_after_s: float
    notebook: bool = False


class HttpOptions(msgspec.Struct, frozen=True):
    host: str
    port: int
    allowed_hosts: tuple[str, ...]
    allowed_origins: tuple[str, ...]
    ready_kernels: int
    max_kernels: int
    drain_s: float
