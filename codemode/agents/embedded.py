"""uvicorn inside a program that has its own signals."""

import contextlib
from collections.abc import Iterator
from typing import Any

import uvicorn


class EmbeddedServer(uvicorn.Server):
    """A uvicorn server that installs no signal handlers, so that it can run inside another program."""

    def __init__(self, app: Any, **options: Any) -> None:
        fixed: dict[str, Any] = {"log_config": None, "access_log": False, "ws": "none", "timeout_graceful_shutdown": 1}
        super().__init__(uvicorn.Config(app, interface="asgi3", **fixed | options))

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield
