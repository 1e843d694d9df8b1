"""One Agent as the daemon knows it, and one open request of it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from codemode.values import McpTool
from codemode.wire.events import Event
from codemode.wire.failures import Failure
from codemode_daemon.clients.cell import RunningCell
from codemode_daemon.clients.host_channel import HostChannel
from codemode_daemon.clients.notebooks import NotebookState
from codemode_daemon.clients.notices import Notices
from codemode_daemon.policy.access import Access
from codemode_daemon.policy.guards import GuardState
from codemode_daemon.policy.identity import Identity


@dataclass(eq=False)
class Client:
    """One Agent's state in the daemon. It lives from its first link to its last."""

    identity: Identity
    # Where the relative paths of its private servers start.
    folder: Path
    access: Access
    guards: GuardState
    notices: Notices
    # About the config as a whole, which may name what a profile hides. A profile's kernel is not given these.
    config_notices: Notices
    host: HostChannel | None = None
    cell: RunningCell | None = None
    # Set where its kernel works beside the notebooks that share.
    notebook: NotebookState | None = None
    # It is a panel's, whose requests are no news to other panels.
    only_watches: bool = False
    on_end: list[Callable[[], None]] = field(default_factory=list)
    # The names of private servers that are gone.
    disconnected: set[str] = field(default_factory=set)
    # By server: the tools as this client last listed them, and the ones that it has called.
    listed: dict[str, list[McpTool]] = field(default_factory=dict)
    used: dict[str, set[str]] = field(default_factory=dict)


class Cancellable(Protocol):
    def cancel(self) -> object: ...


class Caller(Protocol):
    """Whoever waits for the answer to one request. Nothing below `ipc` knows more of a connection than this."""

    client: Client
    identity: Identity
    # It has been answered, or has given up.
    done: bool

    @property
    def environ(self) -> Mapping[str, str]:
        """The variables for a server that is started for it."""

    def emit(self, event: Event | None) -> None:
        """Send an event, or with None just the notices that wait. Progress is dropped for a caller that is behind."""

    def has_room(self, size: int) -> bool:
        """Return whether a result of this many bytes can wait for the caller to read it."""

    def finish(self, result: Any, body: Any = b"") -> None: ...

    def fail(self, failure: Failure) -> None: ...

    @property
    def connected(self) -> bool:
        """Whether its link is open, also after this request has ended."""

    def follow(self, task: Cancellable | None) -> None:
        """Make `task` the one that answers this request, and is cancelled with it. With None, nothing is cancelled."""
