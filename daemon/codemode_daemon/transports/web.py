"""HTTP requests to one server: adds credentials, follows safe redirects, and turns failures into errors."""

import asyncio
import contextlib
import math
import ssl
import time
from collections.abc import AsyncIterator, Iterator, Mapping
from email.utils import parsedate_to_datetime

import httpx2
import msgspec

from codemode.base.text import one_line
from codemode.config.launch import Launch
from codemode.config.sensitive import is_secret_name
from codemode.errors import McpAuthRequiredError, McpConnectionError, McpError
from codemode_daemon.auth.sign_in import SignIn
from codemode_daemon.runtime.http_client import http_client
from codemode_daemon.runtime.masking import mask
from codemode_daemon.runtime.wording import with_advice
from codemode_daemon.transports.channel import Headers, HttpStatusError, RpcError, UndeliveredError

_MAX_HOPS = 6
_MAX_ERROR_BODY_BYTES = 64 * 1024
# These speak of the request as HTTP, before anything has read its message.
_TURNED_AWAY = frozenset({401, 403, 405, 406, 407, 411, 413, 414, 415, 421, 429, 431})
_ADVICE = {
    403: "Check that your account or token has access",
    413: "Send less at a time",
    429: "Wait, then try again. `retries` does that for you, and `rateLimit` slows calls down",
}


class DeniedAfterReadingError(Exception):
    """A write was answered with a challenge that bears its id. It ends with `error`, and is never sent again."""

    def __init__(self, error: McpError) -> None:
        self.error = error


class Web:
    def __init__(
        self, server: str, launch: Launch, environ: Mapping[str, str], sign_in: SignIn | None, connect_s: float
    ) -> None:
        self._server = server
        self._sign_in = sign_in
        # Once it has, `url` is not what is wrong.
        self.has_worked = False
        self._moved: dict[httpx2.URL, httpx2.URL] = {}
        self._own_credentials = any(name.lower() == "authorization" for name in launch.headers)
        self._key_headers = [name for name in launch.headers if is_secret_name(name)]
        try:
            self.url = httpx2.URL(launch.url or "")
            self._client = http_client(str(self.url), environ, connect_s)
        except (OSError, ValueError, ImportError, httpx2.InvalidURL) as error:
            message = f"Could not set up HTTP for `{server}`: {error}. Check `url`, and the proxy and CA variables."
            raise McpConnectionError(message, server=server) from error
        self._client.headers.update(launch.headers)
        self._key_parameters = [name for name, value in self.url.params.items() if value and is_secret_name(name)]
        # Paths and queries hold keys too often to be shown.
        self._place = f"{self.url.scheme}://{self.url.netloc.decode()}"

    @contextlib.asynccontextmanager
    async def stream(
        self,
        method: str,
        headers: Headers,
        content: bytes | None = None,
        url: httpx2.URL | None = None,
        write_id: int | None = None,
        renewals: int = 2,
    ) -> AsyncIterator[httpx2.Response]:
        """Send a request, and give its open response.

        `write_id` is its JSON-RPC id, if it must not run twice. `renewals` is how often a refused token is replaced.
        """
        try:
            response = await self._send(method, url or self.url, headers, content, write_id, renewals)
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise UndeliveredError(self._unreachable(error), server=self._server) from error
        except (httpx2.RequestError, ssl.SSLError) as error:
            message = f"The connection to `{self._server}` broke: {str(error).rstrip('.') or type(error).__name__}."
            raise McpConnectionError(message, server=self._server, outcome_unknown=True) from error

    async def _send(
        self, method: str, url: httpx2.URL, headers: Headers, content: bytes | None, write_id: int | None, renewals: int
    ) -> httpx2.Response:
        """Send a request, following redirects and renewing a refused token.

        Such a request has not run, so sending it again is safe.
        """
        token = await self._sign_in.token() if self._sign_in else None
        rejections, asked, url = 0, url, self._moved.get(url, url)
        for _ in range(_MAX_HOPS):
            request = self._client.build_request(method, url, headers=headers, content=content)
            if token:
                request.headers["Authorization"] = f"Bearer {token}"
            response = await self._client.send(request, stream=True)
            if target := self._redirect(response, may_write=write_id is not None):
                await response.aclose()
                url = target
                # A write cannot follow these, so it has to start at the right address.
                if response.status_code in (301, 302) and method == "POST" and not self.has_worked:
                    self._moved[asked] = target
            elif renewals and self._sign_in and self._sign_in.is_challenge(response):
                error, request_id = rpc_error_in(await self.error_body(response))
                await response.aclose()
                rejections += 1
                # It was read, so it may be the tool's own trouble with a token. The next call has the new one.
                was_read = write_id is not None and request_id == str(write_id)
                try:
                    token = await self._sign_in.after_rejection(response, token, give_up=rejections > renewals)
                except McpAuthRequiredError as challenge:
                    refusal = challenge if token else self._blame_the_key(response, challenge)
                    raise DeniedAfterReadingError(refusal) if was_read else refusal from None
                if was_read:
                    raise DeniedAfterReadingError(RpcError.from_reply(self._server, error))
            else:
                return response
        raise McpConnectionError(f"`{self._server}` redirects in a circle. Check `url`.", server=self._server)

    def _blame_the_key(self, response: httpx2.Response, sign_in: McpAuthRequiredError) -> McpAuthRequiredError:
        """Point to the entry's own key, if it has one, as the likelier cause of a 401 than a missing sign-in."""
        if not self._has_key or response.status_code != 401:
            return sign_in
        if "resource_metadata" in response.headers.get("www-authenticate", ""):
            return with_advice(sign_in, f"Or else {self._refused_key()}. Check its value.")
        message = (
            f"`{self._server}` answered HTTP 401: {self._refused_key()}. Check its value, or renew it. "
            f"If the server needs a sign-in as well, run `codemode servers login {self._server}`."
        )
        return McpAuthRequiredError(message, server=self._server)

    @property
    def _has_key(self) -> bool:
        return bool(self._key_headers or self._key_parameters)

    def _refused_key(self) -> str:
        if not self._key_headers:
            return "the key in its `url` was refused"
        return f"the key in its {' or '.join(f'`{name}`' for name in self._key_headers)} header was refused"

    def _redirect(self, response: httpx2.Response, *, may_write: bool) -> httpx2.URL | None:
        """Return where to send the same request, if that is safe. A 301 or 302 may come after the request has run."""
        if not response.next_request or response.status_code not in ((307, 308) if may_write else (301, 302, 307, 308)):
            return None
        target = response.next_request.url
        # A server behind a TLS proxy does not know its own scheme.
        if (self.url.scheme, target.scheme, target.netloc) == ("https", "http", self.url.netloc):
            target = target.copy_with(scheme="https")
        # A 302 to another path is most often a sign-in page.
        same_page = target.path.rstrip("/") == response.url.path.rstrip("/")
        return target if self.is_ours(target) and (response.status_code != 302 or same_page) else None

    def is_ours(self, url: httpx2.URL) -> bool:
        """Return whether a URL has the server's origin. Headers hold credentials, so they go to no other."""
        return (url.scheme, url.netloc) == (self.url.scheme, self.url.netloc)

    def _unreachable(self, error: httpx2.RequestError) -> str:
        """Write the message for a server that could not be reached, with what to check."""
        cause = str(error).rstrip(".") or type(error).__name__
        if any(isinstance(earlier, ssl.SSLCertVerificationError) for earlier in _causes(error)):
            return (
                f"The certificate of `{self._server}` at {self._place} is not trusted: {cause}. "
                "For a private authority, set SSL_CERT_FILE."
            )
        step = "Check that the server is up" if self.has_worked else "Check `url`, and that the server is up"
        return f"Could not reach `{self._server}` at {self._place}: {cause}. {step}."

    def _advice(self, status: int) -> str:
        """Return what to do about an HTTP status."""
        if status in _ADVICE:
            return _ADVICE[status]
        if status >= 500:
            return "The server, or a gateway before it, is in trouble. Try again later"
        if self.has_worked:
            return "It worked before, so try again, or ask whoever runs the server"
        return "Check `url`" if status in (404, 405) else "Check that `url` is the MCP endpoint"

    async def error_body(self, response: httpx2.Response) -> bytes:
        """Read the start of a response's body, within limits of size and time."""
        body = b""
        with contextlib.suppress(httpx2.RequestError, TimeoutError):
            async with asyncio.timeout(2):
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _MAX_ERROR_BODY_BYTES:
                        break
        return body

    def refusal(self, response: httpx2.Response, body: bytes) -> McpError:
        """Build the error for a response that carries no MCP message."""
        status, kind = response.status_code, media_type(response)
        if status == 401 and self._has_key and not self._own_credentials:
            message = f"`{self._server}` answered HTTP 401: {self._refused_key()}. Check its value, or renew it."
            return McpAuthRequiredError(message, server=self._server)
        if status == 401:
            why = "its `Authorization` header was refused" if self._own_credentials else "sign-in is turned off"
            step = "Renew it, or remove it to sign in" if self._own_credentials else "Check `headers` and `oauth`"
            return McpAuthRequiredError(f"`{self._server}` answered HTTP 401: {why}. {step}.", server=self._server)
        if response.next_request:
            target = response.next_request.url.copy_with(query=None, userinfo=b"")
            detail = f", a redirect to {target}. If that is the server, put it in `url`"
        elif kind == "text/html":
            detail = f" with an HTML page. {self._advice(status)}"
        else:
            excerpt = one_line(mask(body.decode(errors="replace"), self._server), 300)
            detail = f"{f': {excerpt}' if excerpt else ''}. {self._advice(status)}"
        if wait := response.headers.get("retry-after"):
            detail += f" (Retry-After: {one_line(mask(wait, self._server), 40)})"
        error = HttpStatusError(
            f"`{self._server}` answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}{detail}.",
            server=self._server,
            outcome_unknown=status not in _TURNED_AWAY,
        )
        error.body = body[:4000].decode(errors="replace")
        error.status, error.retry_after_ms = status, _retry_after_ms(wait) if wait else None
        return error

    async def close(self) -> None:
        await self._client.aclose()


def media_type(response: httpx2.Response) -> str:
    return str(response.headers.get("content-type", "")).partition(";")[0].strip().lower()


def rpc_error_in(body: bytes) -> tuple[object, str | None]:
    """Return the JSON-RPC error in a response's body, if there is one, and the id that it bears."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        message = msgspec.json.decode(body)
        if type(message["error"]["code"]) is int:
            return message["error"], str(message.get("id"))
    return None, None


def _retry_after_ms(header: str) -> float | None:
    """Parse a Retry-After header, which is a number of seconds or a date."""
    with contextlib.suppress(ValueError):
        seconds = float(header)
        return seconds * 1000 if 0 <= seconds < math.inf else None
    with contextlib.suppress(ValueError, OverflowError):
        return max(parsedate_to_datetime(header).timestamp() - time.time(), 0) * 1000
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__
