"""All the links of a daemon: it greets them, passes on their requests, and ends a client with its last link."""

import logging
import socket
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from codemode.base.version import __version__, is_older
from codemode.delivery.outcome import NOT_SENT, attach
from codemode.errors import McpConnectionError, McpError
from codemode.system.listener import Listener
from codemode.wire import operations as ops
from codemode.wire.failures import outdated_client, without_defaults
from codemode.wire.frames import Head
from codemode_daemon.calls.pipeline import Pipeline
from codemode_daemon.calls.routes import Routes
from codemode_daemon.clients.client import Client
from codemode_daemon.clients.directory import Directory
from codemode_daemon.ipc.link import ClientLink, Request, Work
from codemode_daemon.operations.table import Operations, read, require, unknown
from codemode_daemon.policy.identity import Role
from codemode_daemon.runtime.wording import failure, fault
from codemode_daemon.servers.server import daemon_stopping

log = logging.getLogger(__name__)
_MAX_LINKS_OF_A_KERNEL = 256


class Hub:
    def __init__(
        self,
        directory: Directory,
        operations: Operations,
        pipeline: Pipeline,
        before_requests: Callable[[], None],
        on_use: Callable[[], None],
    ) -> None:
        """Start with no links. `on_use` is called when a client's link opens or closes."""
        self.links: set[ClientLink] = set()
        self.before_requests = before_requests
        self._directory = directory
        self._operations = operations
        self._pipeline = pipeline
        self._on_use = on_use
        self._links_of: dict[Client, set[ClientLink]] = defaultdict(set)
        # By client and folder.
        self._profile_sockets: dict[Client, dict[str, Listener]] = {}
        # The calls that have come since the daemon began to stop. None until then.
        self._held: list[Request] | None = None

    def accept(self, sock: socket.socket) -> None:
        self.links.add(ClientLink(sock, self, Role.OWNER))

    def start(self, link: ClientLink, request: Request, head: Head, routes: Routes, *, in_turn: bool) -> Work | None:
        """Return the work that carries out a request, for a task; or None if the shortcut has taken it.

        Unless it is `in_turn`, an earlier request has yet to start, and this one must not overtake it.
        """
        call = None
        if head.kind == ops.MakeCall.kind and self._held is None and hasattr(request, "client"):
            try:
                call = read(ops.MakeCall, head.data)
                if in_turn and self._pipeline.serve_at_once(call, request, routes):
                    return None
            except McpError:
                # `_dispatch` meets the same error, and tells the caller.
                pass
        return self._dispatch(link, request, head, call)

    async def _dispatch(self, link: ClientLink, request: Request, head: Head, call: ops.MakeCall | None) -> None:
        """Carry out one request, and answer it with its result or its error. Calls go to the pipeline."""
        request.has_started = True
        try:
            if head.kind == ops.MakeCall.kind and self._held is not None:
                self._held.append(request)
            elif head.kind == ops.MakeCall.kind and hasattr(request, "client"):
                # It replies by itself, since a call that asks a question outlives its request.
                await self._pipeline.serve(call or read(ops.MakeCall, head.data), request)
            else:
                request.finish(await self._run(link, request, head))
        except McpError as error:
            request.fail(failure(error) if link.client else without_defaults(failure(error)))
        except Exception as error:
            log.exception("Operation %r failed", head.kind[:40])
            request.fail(failure(fault(error)))

    async def _run(self, link: ClientLink, request: Request, head: Head) -> Any:
        """Run an operation other than a call. Before its hello, a link may only greet, or ask for status or a stop."""
        if not hasattr(request, "client"):
            if head.kind == ops.Hello.kind and link.client is None:
                return self._greet(link, head.data)
            if head.kind not in (ops.Status.kind, ops.Stop.kind):
                raise unknown(head.kind)
            if head.kind == ops.Stop.kind and read(ops.Stop, head.data).if_idle:
                _refuse_older(link.other_version)
        elif head.kind == ops.OpenProfileSocket.kind:
            require(Role.HOST, head.kind, request)
            return self._open_profile_socket(link, request.client, read(ops.OpenProfileSocket, head.data))
        result = await self._operations.run(head.kind, head.data, request)
        if link.client:
            self._directory.note_operation(link.client)
        return result

    def _greet(self, link: ClientLink, data: object) -> ops.Greeting:
        """Answer a hello with our version. If the client's is the same, bind the link to its client and role."""
        version = data.get("version") if isinstance(data, dict) else None
        if version == __version__:
            hello = read(ops.Hello, data)
            self._on_use()
            client = link.host.client if link.host and link.host.client else self._directory.admit(hello)
            link.client = client
            link.identity = client.identity._replace(role=min(link.identity.role, client.identity.role))
            link.set_environ(hello.environ)
            self._links_of[client].add(link)
        else:
            link.other_version = str(version)[:40]
        return ops.Greeting(__version__)

    def _open_profile_socket(self, host: ClientLink, client: Client, op: ops.OpenProfileSocket) -> None:
        """Listen on a socket for a kernel, whose links are this same client with a kernel's rights."""
        client.access.only = None if op.only is None else {name: frozenset(tools) for name, tools in op.only.items()}
        # A wrong profile should stop a Repl at its start.
        client.access.servers()
        listeners = self._profile_sockets.setdefault(client, {})
        for folder in [folder for folder, listener in listeners.items() if not listener.is_reachable()]:
            listeners.pop(folder).close()
        if op.folder in listeners:
            return

        def accept(sock: socket.socket) -> None:
            if sum(link.host is host for link in self.links) < _MAX_LINKS_OF_A_KERNEL:
                self.links.add(ClientLink(sock, self, Role.SANDBOX if op.sandboxed else Role.KERNEL, host))
            else:
                sock.close()

        try:
            listeners[op.folder] = Listener(Path(op.folder) / "socket", accept)
        except OSError as error:
            raise McpConnectionError(
                f"Could not listen in {op.folder}: {error}. Check the temporary folder."
            ) from error

    def take_notices(self, link: ClientLink) -> tuple[str, ...]:
        """Take the notices to send with this link's next frame. A kernel's host gets only those about the config."""
        client = link.client
        if client is None:
            return ()
        notices = client.notices.take() if link.host or not self._profile_sockets.get(client) else ()
        is_for_this_link = client.config_notices is not client.notices and not link.host
        return client.config_notices.take() + notices if is_for_this_link else notices

    def closed(self, link: ClientLink) -> None:
        """Forget a link. If it was its client's last, end that client, and close its kernels' sockets and links."""
        self.links.discard(link)
        client = link.client
        if client is None or client not in self._links_of:
            return
        self._on_use()
        self._links_of[client].discard(link)
        if all(other.host for other in self._links_of[client]):
            del self._links_of[client]
            self._directory.remove(client)
            for listener in self._profile_sockets.pop(client, {}).values():
                listener.close()
            for other in [
                kernel_link for kernel_link in self.links if kernel_link.host and kernel_link.host.client is client
            ]:
                other.close()

    def hold_calls(self) -> None:
        """Start no more calls. They are refused as their links close, so that a client's next finds a new daemon."""
        self._held = []

    def close(self) -> None:
        """Refuse the calls that have not started, as not sent, and close every link."""
        stopping = daemon_stopping()
        attach(stopping, NOT_SENT)
        for link in self.links:
            link.refuse_queued(ops.MakeCall.kind, failure(stopping))
        for request in self._held or ():
            request.fail(failure(stopping))
        for link in list(self.links):
            link.close()


def _refuse_older(version: str | None) -> None:
    """Raise if the client that asks us to stop is older than this daemon."""
    # An error, since version 0.1.0 would take False to mean that others are in its way.
    if version is not None and is_older(version, than=__version__):
        raise outdated_client(version, daemon=__version__)
