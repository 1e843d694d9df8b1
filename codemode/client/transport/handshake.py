"""Opening a link: who we are, and whether the daemon is of our version."""

import contextlib
import socket
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import msgspec

from codemode.base.masking import RECEIVED
from codemode.base.version import __version__, is_older
from codemode.client.transport import launch
from codemode.client.transport.link import Link, LinkLostError
from codemode.display import observer
from codemode.errors import McpConnectionError
from codemode.system import paths, sockets
from codemode.wire.failures import Failure, outdated_client
from codemode.wire.frames import Head, Kind
from codemode.wire.operations import Hello, Op, Stop

_HELLO_TIMEOUT_S = 30
# Set for work in the background, whose notices would land in whichever cell runs.
MUTED = ContextVar("codemode_muted", default=False)


def pass_on_notices(head: Head) -> None:
    """Show the notices in a frame, and remember its secrets so that displays mask them."""
    if head.secrets:
        RECEIVED.add(head.secrets)
    if head.notices and not MUTED.get():
        for notice in head.notices:
            observer.current.notice(notice)


def ask(link: Link, op: Op[Any], timeout_s: float | None = _HELLO_TIMEOUT_S) -> Any:
    """Send an operation, and return its result as plain JSON data, since the daemon may be of any version."""
    *_, (head, _) = link.exchange(op.kind, op, timeout_s)
    pass_on_notices(head)
    if head.kind == Kind.ERROR:
        raise msgspec.convert(head.data, Failure).error()
    return head.data


def open_link(config: Path, hello: Hello) -> Link:
    """Open a link to the daemon, which is started if none runs, and replaced if it is older and idle."""
    replaced = None
    # A daemon that is stopping, or an old one that we replace, costs one try.
    for _ in range(3):
        link = Link(launch.dial_or_start(config))
        try:
            version = ask(link, hello)["version"]
            if version == __version__:
                return link
            if version == replaced:
                raise McpConnectionError(
                    f"This process runs codemode {__version__}, but the daemon starts as version {version}. "
                    "Restart the kernel or program, to load the codemode that is installed now."
                )
            _replace(link, version, config)
            replaced = version
        except LinkLostError:
            pass
        except TimeoutError:
            link.close()
            raise McpConnectionError(
                f"The daemon does not answer. Run `codemode daemon stop`; its log is {paths.daemon_log(config)}"
            ) from None
        except BaseException:
            link.close()
            raise
        link.close()
    raise McpConnectionError(f"The daemon keeps closing the connection. Its log is {paths.daemon_log(config)}")


def _replace(link: Link, version: str, config: Path) -> None:
    """Stop a daemon of an older version, and wait for it to hang up. Raises if it is newer, or in use."""
    if is_older(__version__, than=version):
        raise outdated_client(__version__, daemon=version)
    if not ask(link, Stop(if_idle=True)):
        raise McpConnectionError(
            f"The daemon for {config} is version {version}, this is {__version__}, and others are using it. "
            "Close their notebooks, or run `codemode daemon stop`."
        )
    # It hangs up once it no longer listens. Until then, the next try would reach it again.
    with contextlib.suppress(ConnectionError):
        while link.socket.recv(4096):
            pass


def open_if_running(config: Path, hello: Hello) -> Link:
    """Open a link to a running daemon of our version. Raises McpConnectionError if there is none."""
    if link := _greet(sockets.dial_daemon(config), hello):
        return link
    raise McpConnectionError("The daemon is not running.")


def open_profile_socket(path: str, hello: Hello) -> Link:
    """Open a link through the socket that a Repl made for its kernel."""
    if link := _greet(sockets.dial(path), hello):
        return link
    raise McpConnectionError("The daemon is not reachable from this kernel. It is reconnected before the next cell.")


def _greet(sock: socket.socket | None, hello: Hello) -> Link | None:
    """Say hello on a socket, and return the link; or None if nobody answers. Raises for another version."""
    if sock is None:
        return None
    link = Link(sock)
    try:
        version = ask(link, hello)["version"]
    except (LinkLostError, TimeoutError):
        link.close()
        return None
    if version != __version__:
        link.close()
        raise McpConnectionError(
            f"This kernel runs codemode {__version__}, and its daemon {version}. Restart the program that started it."
        )
    return link
