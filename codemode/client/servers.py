"""`agent.servers`: everything about a server but its tools."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from codemode.base.text import Page, inert
from codemode.client.options import read_options
from codemode.client.questions import send
from codemode.client.sending import GET_PROMPT, READ_RESOURCE
from codemode.client.session import Session
from codemode.client.sync import Mirrored
from codemode.client.watching import ResourceWatch
from codemode.display import front_end, observer
from codemode.errors import McpArgumentError
from codemode.results.resources import ResourceContents
from codemode.results.tool_result import McpToolResult
from codemode.schema.jsonable import jsonable_argument
from codemode.schema.packing import is_packed
from codemode.system.desktop import has_screen
from codemode.values import (
    McpCallOptions,
    Prompt,
    PromptResult,
    Resource,
    ResourceTemplate,
    ServerInfo,
)
from codemode.wire import operations as ops

if TYPE_CHECKING:
    from codemode.display.controls.control import Control

_Address = str | Mapping[str, Any] | Resource | ResourceContents


class SignIn(Mirrored):
    """A sign-in under way. `url` is None where no person is needed, as with client credentials."""

    def __init__(self, session: Session, server: str, url: str | None) -> None:
        self._session = session
        self.server = server
        self.url = url
        self._control: Control | None = None

    async def wait(self) -> None:
        """Return once the browser has come back. Meanwhile it shows the link and, in a notebook, a box to paste in."""
        if self.url and front_end.kernel():
            self._ipython_display_()
        elif self.url:
            observer.current.tell(f"Open this address to sign in to {self.server}:", link=self.url)
        await self._session.request(ops.AwaitSignIn(self.server))

    async def finish(self, redirect_url: str) -> None:
        """Finish with the address that the browser was sent to, where it could not reach this machine."""
        await self._session.request(ops.FinishSignIn(self.server, redirect_url))

    def _ipython_display_(self) -> None:
        from codemode.client.sign_in_card import live_sign_in

        if self.url is None:
            print(inert(f"{self!r}."))
            return
        self._control = self._control or live_sign_in(self._session, self.server, self.url)
        self._control.display()

    def __repr__(self) -> str:
        return f"Sign in to {self.server} at {self.url}" if self.url else f"Signed in to {self.server}"


class ServerHandle(Mirrored):
    """Everything about one server but its tools: resources, prompts, sign-in, logs and restarts."""

    def __init__(self, session: Session, name: str) -> None:
        self._session = session
        self.name = name

    async def info(self) -> ServerInfo:
        """Return the server's name, version, instructions and capabilities. It is started if it is not running."""
        return await self._session.request(ops.GetInfo(self.name))

    async def ping(self) -> bool:
        """Return whether the server answers. It is started if it is not running."""
        return await self._session.request(ops.Ping(self.name))

    async def logs(self) -> str:
        """Return what the server wrote to stderr, and what happened to its connection."""
        return Page(await self._session.request(ops.ReadLogs(self.name)))

    async def restart(self) -> None:
        """Stop the server at once, even in mid-call, and start it again."""
        await self._session.request(ops.Restart(self.name))

    async def disconnect(self) -> None:
        """Stop the server. A configured one starts again on its next use; a private one is gone."""
        name = await self._session.request(ops.Disconnect(self.name))
        if self._session.private_servers.pop(name, None) is not None:
            self._session.disconnected.add(name)

    async def resources(self) -> list[Resource]:
        """Return all that the server offers to be read, from every page of its list."""
        return await self._session.request(ops.ListResources(self.name))

    async def resource_templates(self) -> list[ResourceTemplate]:
        """Return the patterns of the addresses that the server can read beyond those that it lists."""
        return await self._session.request(ops.ListResourceTemplates(self.name))

    async def prompts(self) -> list[Prompt]:
        """Return the server's prompts, each with the arguments that it takes."""
        return await self._session.request(ops.ListPrompts(self.name))

    async def read_resource(self, uri: _Address, options: McpCallOptions | None = None) -> list[ResourceContents]:
        """Return the parts of a resource. `uri` may also be a link block from a result, or an item of `resources()`."""
        contents: list[ResourceContents] = await self._send(READ_RESOURCE, {"uri": _uri(uri)}, options)
        return contents

    def watch(self, uri: _Address) -> ResourceWatch:
        """Follow a resource: `async for contents in server.watch(uri)` reads it after each change."""
        return ResourceWatch(self._session, self.name, _uri(uri))

    async def get_prompt(
        self, name: str, args: Mapping[str, Any] | None = None, options: McpCallOptions | None = None
    ) -> PromptResult:
        """Return a prompt's messages, filled in with `args`. A value that is not text is sent as its JSON."""
        # The protocol allows only text as a prompt's arguments.
        values = {key: jsonable_argument(key, value) for key, value in (args or {}).items() if value is not None}
        if is_packed(values):
            raise McpArgumentError("A prompt takes only text: convert bytes and DataFrames. Nothing was sent.")
        texts = {k: v if isinstance(v, str) else msgspec.json.encode(v).decode() for k, v in values.items()}
        prompt: PromptResult = await self._send(GET_PROMPT, {"name": name, "arguments": texts}, options)
        return prompt

    async def _send(self, method: str, params: dict[str, Any], options: McpCallOptions | None) -> Any:
        request = {"server": self.name, "tool": method, "method": method, "named": params}
        return await send(self._session, request, read_options(options or {}))

    async def sign_in(self, *, open_browser: bool = True) -> SignIn:
        """Start signing in, or join the sign-in that is under way."""
        return await begin_sign_in(self._session, ops.StartSignIn(self.name), open_browser=open_browser)

    async def sign_out(self) -> None:
        """Forget the tokens, and ask the authorization server to revoke them."""
        await self._session.request(ops.SignOut(self.name))

    def __repr__(self) -> str:
        return f"<agent.servers[{self.name!r}]>"


class Servers(Mirrored):
    """`agent.servers["name"]` gives a server's resources, prompts, sign-in and logs. Its tools are on `agent.mcp`."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def __getitem__(self, name: str) -> ServerHandle:
        if not isinstance(name, str):
            raise TypeError("agent.servers takes a server's name. To list them, use `await agent.mcp.list()`.")
        return ServerHandle(self._session, name)


async def begin_sign_in(session: Session, op: ops.StartSignIn, *, open_browser: bool) -> SignIn:
    """Start a sign-in, and open its address in the browser if asked."""
    flow = SignIn(session, op.server, await session.request(op))
    if flow.url and open_browser:
        _open_in_browser(flow.url)
    return flow


def _uri(address: object) -> str:
    """Take the URI from a link block, a resource or a text."""
    if isinstance(address, Mapping):
        inner = address.get("resource")
        found = (inner if isinstance(inner, Mapping) else address).get("uri")
        if not isinstance(found, str):
            raise McpArgumentError('This block has no `uri`. Pass one whose type is "resource_link". Nothing was sent.')
        return found
    if isinstance(address, list | McpToolResult):
        raise McpArgumentError("Pass one link, such as `result.content[0]`, or its address. Nothing was sent.")
    return address.uri if isinstance(address, Resource | ResourceContents) else str(address)


def _open_in_browser(url: str) -> None:
    """Open `url`, but only where there is a screen: `webbrowser` would take over the terminal with a text browser."""
    import webbrowser

    if has_screen() and url.startswith(("https://", "http://")):
        # Some browser commands return only when their window closes.
        threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
