"""Whether one server needs a sign-in, and has one. The SDK's OAuth is loaded only once that matters."""

from __future__ import annotations

import asyncio
import importlib
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import TYPE_CHECKING

from codemode.config.launch import Launch
from codemode.config.models import OAuth
from codemode.errors import McpError
from codemode_daemon.auth.key import Key
from codemode_daemon.runtime.limits import Limits

if TYPE_CHECKING:
    import httpx2

    from codemode_daemon.auth.oauth import Account


class SignInState(StrEnum):
    NOT_REQUIRED = "notRequired"
    SIGNED_OUT = "signedOut"
    SIGNING_IN = "signingIn"
    SIGNED_IN = "signedIn"


def sign_in_for(
    server: str, launch: Launch, environ: Mapping[str, str], key: Key, limits: Limits, known: SignIn | None
) -> SignIn | None:
    """Return the SignIn for a server, reusing `known` if its URL and settings are the same.

    Returns None where OAuth does not apply: for a stdio server, with `oauth` off, or with an `Authorization` header.
    """
    settings = launch.oauth or OAuth()
    wanted = launch.url and settings.enabled and not any(name.lower() == "authorization" for name in launch.headers)
    if known and wanted and (known.url, known.settings) == (launch.url, settings):
        return known
    if known:
        known.abandon()
    return (
        SignIn(server, launch.url, settings, environ, key, limits.sign_in_ms / 1000) if wanted and launch.url else None
    )


class SignIn:
    """One server's sign-in state. It creates its OAuth `Account` only when that is needed."""

    def __init__(
        self, server: str, url: str, settings: OAuth, environ: Mapping[str, str], key: Key, flow_s: float
    ) -> None:
        self.server = server
        self.url = url
        self.settings = settings
        self.environ = environ
        # Whether the server has asked for a token, or we hold one for it.
        self._required = False
        self._key = key
        self._flow_s = flow_s
        self._sent_token = False
        self._account: Account | None = None
        self._looked_for_tokens = False
        self._loading = asyncio.Lock()

    async def account(self) -> Account:
        """Return the OAuth account, loading the SDK on first use."""
        async with self._loading:
            if self._account is None:
                module = await asyncio.to_thread(importlib.import_module, "codemode_daemon.auth.oauth")
                self._account = module.Account(
                    self.server,
                    self.url,
                    self.settings,
                    self.environ,
                    self._key.tokens_folder,
                    await self._key.get(),
                    self._flow_s,
                )
            return self._account

    async def _has_tokens(self) -> bool:
        # A keyring that is away must not stop a server that needs no sign-in.
        try:
            return self._key.tokens_folder.exists() and await (await self.account()).has_tokens()
        except McpError:
            return False

    @property
    def under_way(self) -> bool:
        return bool(self._account and self._account.flow)

    async def state(self) -> SignInState:
        """Return whether this server is signed in, signing in, signed out, or needs no sign-in."""
        if self.under_way:
            return SignInState.SIGNING_IN
        if await self._has_tokens():
            self._required = True
            return SignInState.SIGNED_IN if await (await self.account()).is_signed_in() else SignInState.SIGNED_OUT
        return SignInState.SIGNED_OUT if self._required or self.settings.client_id else SignInState.NOT_REQUIRED

    async def is_sufficient(self) -> bool:
        """Return whether we are signed in, with all the scopes that the server has asked for."""
        return await self.state() is SignInState.SIGNED_IN and not (await self.account()).wants_more_scopes

    async def start(self, on_success: Callable[[], None]) -> str | None:
        """Begin to sign in, and return the address to send the person to, if one is needed."""
        account = await self.account()
        if account.needs_no_person:
            await account.token()
            self._required = True
            return None

        def succeed() -> None:
            self._required = True
            on_success()

        return await account.start(succeed)

    async def sign_out(self) -> bool:
        """Delete the tokens. Returns True if the authorization server did not revoke some of them."""
        self._required = self._required or await self._has_tokens()
        return await (await self.account()).sign_out()

    async def token(self) -> str | None:
        """Return the access token to send, or None if the server has not asked for one and none is stored."""
        if not self._looked_for_tokens:
            self._required = self._required or await self._has_tokens()
            self._looked_for_tokens = True
        token = await (await self.account()).token() if self._required else None
        self._sent_token = token is not None
        return token

    def admitted(self) -> None:
        """Note that a handshake has succeeded, so that an earlier 401 was about a probe or a dead session."""
        if self._account:
            self._required = self._sent_token
            self._account.forget_refusal()

    def is_challenge(self, response: httpx2.Response) -> bool:
        challenge = response.headers.get("www-authenticate", "")
        wants_scope = response.status_code == 403 and "insufficient_scope" in challenge
        return response.status_code == 401 or wants_scope

    async def after_rejection(self, response: httpx2.Response, token: str | None, *, give_up: bool) -> str:
        self._required = True
        return await (await self.account()).after_rejection(response, token, give_up)

    def abandon(self) -> None:
        if self._account:
            self._account.abandon()
