"""One user's tokens for one server, on the SDK's OAuth client."""

from __future__ import annotations

import asyncio
import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import httpx2
from mcp.client import oauth

from codemode.base.text import one_line
from codemode.config.models import OAuth
from codemode.errors import McpArgumentError, McpAuthRequiredError, McpConfigError, McpConnectionError, McpError
from codemode_daemon.auth import callback
from codemode_daemon.runtime.background import to_the_end
from codemode_daemon.runtime.http_client import http_client
from codemode_daemon.runtime.masking import hide_token

_USER = "local"
_SESSION = "daemon"


@dataclass
class Flow:
    """A browser sign-in that is under way."""

    url: str
    state: str
    listener: asyncio.Server
    expiry: asyncio.TimerHandle
    outcome: asyncio.Future[McpError | None]
    on_success: Callable[[], None]


def _user_id(account: str | None, scopes: list[str] | None = None) -> str:
    """Whose tokens these are, in the store. This is a stored format."""
    return json.dumps([account, sorted(set(scopes or ()))]) if account or scopes else _USER


def _remedy(error: oauth.OAuthError) -> str | None:
    """Suggest the `oauth` setting that fixes this error, for issuers that depart from the specification."""
    description = f"{error.error_code} {error.description}".lower()
    if error.reason == "pkce_not_advertised":
        return "If it has PKCE all the same, as Entra ID and Cognito do, set `oauth.assumePkce` to true"
    if error.reason == "resource_mismatch":
        return "If you trust the server, set `oauth.resource` to the `resource` in its metadata"
    if "invalid_target" in description or "resource" in description:
        return "Set `oauth.resource` to the URL that the issuer expects, or to false to leave it out"
    if "redirect" in description:
        return "Set `oauth.redirectUri` to the address that the issuer has for this client"
    return None


class Account:
    """The OAuth tokens for one server: fetching and refreshing them, the browser sign-in, and signing out."""

    def __init__(
        self,
        server: str,
        url: str,
        settings: OAuth,
        environ: Mapping[str, str],
        tokens_folder: Path,
        key: str,
        flow_s: float,
    ) -> None:
        self.flow: Flow | None = None
        self._latest: Flow | None = None
        self._server = server
        self._url = url
        self._flow_s = flow_s
        self._config = settings
        self._issuer = settings.issuer
        self._challenge: oauth.Challenge | None = None
        # Refused by the server, whatever its expiry says.
        self._refused_token: str | None = None
        self._starting = asyncio.Lock()
        self._has_asked = False
        with self._translated():
            self._app = oauth.OAuthApp(
                "codemode",
                store=oauth.FileOAuthStore(tokens_folder, encryption_key=key),
                client_metadata_url=self._config.client_metadata_url,
                server_settings=self._settings,
                http_client_factory=lambda: http_client(self._url, environ),
            )
        # An entry with `scopes` signs in apart, so that no other entry can widen its token. The SDK itself keeps
        # client credentials' tokens apart by scope.
        self._scopes = None if self.needs_no_person else self._config.scopes
        self._user = _user_id(self._config.account, self._scopes)
        self._auth = self._app.auth(self._url, user_id=self._user)
        self._common = self._app.auth(self._url, user_id=_user_id(self._config.account))

    @property
    def needs_no_person(self) -> bool:
        return self._config.grant == "client_credentials"

    @property
    def wants_more_scopes(self) -> bool:
        return bool(self._challenge and self._challenge.insufficient_scope)

    async def _may_share(self) -> bool:
        """Return whether this entry has `scopes`, and the account's common sign-in is within them."""
        if not self._scopes:
            return False
        tokens = await self._common.get_tokens()
        if tokens is None:
            return False
        # Issuers respell and add scopes, so the same request counts as the same grant.
        asked_the_same = set(tokens.requested_scopes) == set(self._scopes)
        return asked_the_same or (bool(tokens.scopes) and set(tokens.scopes) <= set(self._scopes))

    async def _in_use(self) -> oauth.UserAuth:
        """Return the sign-in to use: the entry's own, or the account's common one if the entry has none and may share
        it.
        """
        shares = self._scopes and await self._auth.get_tokens() is None and await self._may_share()
        return self._common if shares else self._auth

    async def _settings(self, _: oauth.AuthContext) -> oauth.ServerSettings:
        """Translate the entry's `oauth` settings to the SDK's."""
        config, issuer = self._config, self._issuer
        left_out = {"resource": None} if config.resource is False else {}
        common = oauth.ServerSettings(
            issuer=issuer,
            scopes=config.scopes,
            resource=config.resource or None,
            authorization_params=left_out,
            token_params=left_out,
            assume_pkce_support=config.assume_pkce,
            allow_fixed_redirect_uri=bool(config.client_metadata_url or config.redirect_uri),
        )
        if not (config.client_id and issuer):
            return common
        return replace(
            common,
            issuer=None,
            client=oauth.RegisteredClient(
                issuer=issuer, client_id=config.client_id, client_secret=config.client_secret
            ),
            grant=oauth.client_credentials if self.needs_no_person else None,
            scopes=config.scopes or ([] if self.needs_no_person else None),
            allow_fixed_redirect_uri=True,
        )

    async def _find_issuer(self) -> None:
        """Find the issuer that a configured client belongs to: from `oauth.issuer`, its tokens, or else the server."""
        if self.needs_no_person and not self._config.client_id:
            raise McpConfigError(
                f"`{self._server}` needs `oauth.clientId` for client credentials.", server=self._server
            )
        if self._config.client_id and not self._issuer:
            known = await (await self._in_use()).get_tokens() or await self._auth.discover()
            self._issuer = known.authorization_server.issuer

    async def has_tokens(self) -> bool:
        with self._translated():
            return await (await self._in_use()).get_tokens() is not None

    async def is_signed_in(self) -> bool:
        """Return whether there is a token that is authorized, and that the server has not refused."""
        with self._translated():
            auth = await self._in_use()
            tokens, status = await auth.get_tokens(), await auth.status()
            return status.state == "authorized" and tokens is not None and tokens.access_token != self._refused_token

    async def token(self) -> str | None:
        """Return an access token.

        None if there is none yet: the server may answer without one, or say how to sign in.
        """
        with self._translated():
            if not (self.needs_no_person or await self.has_tokens()):
                return None
            return await self._access_token(None, None)

    async def after_rejection(self, response: httpx2.Response, token: str | None, give_up: bool) -> str:
        """Return a new token after the server has rejected `token`.

        Raises McpAuthRequiredError if there is none, or `give_up`.
        """
        challenge = oauth.Challenge.from_response(response, self._url)
        if self._scopes and challenge and challenge.insufficient_scope:
            self._refuse_wider(challenge.scopes, self._scopes)
        else:
            # The next sign-in adds the scopes that this asks for.
            self._challenge = challenge
        try:
            with self._translated():
                if not give_up:
                    fresh = await self._access_token(token, challenge)
                    if fresh != token:
                        return fresh
                reason = "insufficient_scope" if response.status_code == 403 else "token_rejected"
                raise oauth.AuthorizationRequiredError(reason=reason)
        except McpAuthRequiredError:
            if response.status_code == 401:
                self._refused_token = token
            raise

    def forget_refusal(self) -> None:
        self._refused_token = None

    def _refuse_wider(self, needed: tuple[str, ...], allowed: list[str]) -> None:
        """Raise if the server needs scopes that the entry's `oauth.scopes` do not allow."""
        if missing := " ".join(scope for scope in needed if scope not in allowed):
            raise self._sign_in_needed(
                f"needs more permissions (HTTP 403) than its `oauth.scopes` allow. To grant them, add "
                f"`{one_line(missing, 200)}` there and sign in again"
            )

    async def _access_token(self, rejected: str | None, challenge: oauth.Challenge | None) -> str:
        """Get an access token from the SDK, which refreshes it if it has expired or was `rejected`."""
        if self.needs_no_person or (self._config.client_id and await self.has_tokens()):
            await self._find_issuer()
        if self.needs_no_person and not self._has_asked:
            # The SDK repeats a refusal for up to a minute, even if the settings have been corrected since.
            failure = (await self._auth.status()).failure
            if failure and failure.kind != "unavailable":
                await self._auth.delete_tokens(revoke=False)
            self._has_asked = True
        # A refresh spends the old token, so it must finish even if its call is cancelled. The SDK's own shield
        # holds against anyio's cancellation only.
        auth = await self._in_use()
        token = await to_the_end(auth.get_access_token(rejected_token=rejected, challenge=challenge))
        hide_token(token)
        if auth is not self._auth and not await self._may_share():
            # Another entry has widened the common sign-in meanwhile.
            raise oauth.AuthorizationRequiredError(reason="no_tokens")
        return token

    async def start(self, on_success: Callable[[], None]) -> str:
        """Start a browser sign-in, and return the URL to open.

        While one is under way, every caller gets the same URL.
        """
        async with self._starting:
            if self.flow:
                return self.flow.url
            listener = await callback.listen(self._config, self._visited)
            try:
                with self._translated():
                    await self._find_issuer()
                    redirect_uri = callback.redirect_uri(self._config, listener.sockets[0].getsockname()[1])
                    started = await self._auth.start_authorization(
                        self._challenge, session_id=_SESSION, redirect_uri=redirect_uri
                    )
            except BaseException:
                listener.close()
                raise
            loop = asyncio.get_running_loop()
            expiry = loop.call_later(self._flow_s, self.abandon)
            self.flow = self._latest = Flow(
                started.url, started.state, listener, expiry, loop.create_future(), on_success
            )
            return started.url

    async def _visited(self, target: str) -> None:
        await self.finish(f"http://127.0.0.1{target}")

    async def finish(self, redirect_url: str) -> None:
        """Complete the sign-in from the address that the browser was redirected to, if its `state` matches."""
        flow = self._latest
        redirect_url = redirect_url.strip().strip("\"'")
        # Address bars hide the scheme.
        if not redirect_url.lower().startswith(("http://", "https://")):
            redirect_url = f"http://{redirect_url}"
        with contextlib.suppress(ValueError):
            if flow and parse_qs(urlsplit(redirect_url).query).get("state") == [flow.state]:
                return await self._exchange(flow, redirect_url)
        raise McpArgumentError(
            f"That address is not the answer to the current sign-in to `{self._server}`. "
            "Use the whole address that the browser ended on, with its `code` and `state`.",
            server=self._server,
        )

    async def _exchange(self, flow: Flow, redirect_url: str) -> None:
        """Exchange the authorization code for tokens, and end the flow. If it has ended already, repeat its outcome."""
        if flow.outcome.done():
            return await self.wait()
        try:
            with self._translated():
                await to_the_end(self._app.finish_authorization(redirect_url, user_id=self._user, session_id=_SESSION))
        except McpError as error:
            self._end(flow, error)
            raise
        self._challenge = None
        flow.on_success()
        return self._end(flow, None)

    async def wait(self) -> None:
        """Wait for the latest sign-in to end, and raise its error if it failed."""
        if self._latest is None:
            raise self._sign_in_needed("has no sign-in under way")
        if error := await asyncio.shield(self._latest.outcome):
            raise error

    def abandon(self) -> None:
        if self.flow:
            late = "was not signed in to in time. If the issuer refused the redirect address, set `oauth.redirectUri`"
            self._end(self.flow, self._sign_in_needed(late))

    def _end(self, flow: Flow, error: McpError | None) -> None:
        """End a sign-in, if it is still the current one: stop its listener and timer, and set its outcome."""
        if self.flow is flow:
            self.flow = None
            flow.listener.close()
            flow.expiry.cancel()
            flow.outcome.set_result(error)

    async def sign_out(self) -> bool:
        """Delete the tokens. Returns True if the authorization server did not revoke some of them."""
        self.abandon()
        with self._translated():
            if self.needs_no_person or await self.has_tokens():
                await self._find_issuer()
            unrevoked = False
            for auth in [self._auth, self._common] if await self._may_share() else [self._auth]:
                had_tokens = await auth.get_tokens() is not None
                unrevoked |= not await auth.delete_tokens() and had_tokens
            return unrevoked

    def _sign_in_needed(self, what: str) -> McpAuthRequiredError:
        name = self._server
        step = f"Run `codemode servers login {name}`, or `await agent.servers[{name!r}].sign_in()`."
        return McpAuthRequiredError(f"`{name}` {what}. {step}", server=name)

    @contextlib.contextmanager
    def _translated(self) -> Iterator[None]:
        """Translate the SDK's OAuth errors inside the block to codemode's, each with the next step to take."""
        name = self._server
        try:
            yield
        except oauth.AuthorizationRequiredError as error:
            what = {
                "insufficient_scope": "needs a sign-in with more permissions (HTTP 403)",
                "no_tokens": "needs a sign-in (HTTP 401)",
            }.get(error.reason, "no longer accepts our sign-in")
            raise self._sign_in_needed(what) from error
        except oauth.PreRegistrationRequiredError as error:
            raise McpConfigError(
                f"`{name}` does not let clients register themselves. Register one with {error.issuer}, for "
                "http://localhost:PORT/callback, and set `oauth.clientId`, `oauth.clientSecret` and "
                "`oauth.callbackPort` in its entry. For a client with another address, set `oauth.redirectUri`.",
                server=name,
            ) from error
        except oauth.OAuthUnavailableError as error:
            cause = f" ({error.__cause__})" if str(error.__cause__ or "") else ""
            message = f"Sign-in to `{name}` is unavailable: {error}{cause}. Your tokens are kept; try again later."
            raise McpConnectionError(message, server=name) from error
        except oauth.OAuthError as error:
            step = "Check its `oauth` settings, or give it an `Authorization` header"
            if remedy := _remedy(error):
                step = remedy
            elif isinstance(error, oauth.AuthorizationFailedError):
                step = f"Start again with `codemode servers login {name}`"
            elif error.reason == "issuer_not_listed":
                step = f"The client's is {self._issuer}. Set `oauth.issuer` to the server's, with a client from there"
            # The SDK's advice names its own settings.
            cause = re.sub(r"\. [^.]*ServerSettings.*", "", str(error))
            raise McpAuthRequiredError(f"Sign-in to `{name}` failed: {cause}. {step}.", server=name) from error
        except ValueError as error:
            raise McpConfigError(f"The `oauth` settings of `{name}` are wrong: {error}.", server=name) from error
