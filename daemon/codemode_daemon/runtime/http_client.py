"""The HTTP client that servers and sign-ins are reached with."""

import asyncio
import contextlib
import functools
import ipaddress
import itertools
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import httpx2

from codemode.base.version import __version__

# Servers commonly drop an idle connection after 5 s. Reusing one just then would lose a call.
_KEEP_ALIVE_S = 4
_POOL_SIZE = 16
_KEPT_POOLS = 4


def http_client(url: str, environ: Mapping[str, str], connect_s: float = 30) -> httpx2.AsyncClient:
    """Build an HTTP client with the proxy and CA settings of whoever started the connection, not the daemon's."""
    file, folder = environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None
    new_pool = functools.partial(
        httpx2.AsyncHTTPTransport,
        verify=_authorities(file, folder, os.stat(file).st_mtime_ns if file else 0),
        proxy=_proxy(httpx2.URL(url), environ),
        trust_env=False,
        limits=httpx2.Limits(
            max_connections=None, max_keepalive_connections=_POOL_SIZE, keepalive_expiry=_KEEP_ALIVE_S
        ),
    )
    return httpx2.AsyncClient(
        transport=_Pools(new_pool),
        trust_env=False,
        # The call's own clock applies.
        timeout=httpx2.Timeout(None, connect=connect_s),
        headers={"User-Agent": f"codemode/{__version__}"},
    )


class _Pools(httpx2.AsyncBaseTransport):
    """Spreads requests over several small connection pools, since a pool scans all its connections on every request."""

    def __init__(self, new_pool: Callable[[], httpx2.AsyncHTTPTransport]) -> None:
        self._new_pool = new_pool
        self._open = {new_pool(): 0}
        self._starting = asyncio.Lock()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """Send a request through a pool that has room, making a new pool if all are full."""
        if any(count == _POOL_SIZE for count in self._open.values()):
            # One starts in each turn of the loop, or a flood would make every turn long, for all clients.
            async with self._starting:
                await asyncio.sleep(0)
        pool = (
            next((candidate for candidate, count in self._open.items() if count < _POOL_SIZE), None) or self._new_pool()
        )
        self._open[pool] = self._open.get(pool, 0) + 1
        try:
            response = await pool.handle_async_request(request)
        except BaseException:
            await self._release(pool)
            raise
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Body(response.stream, functools.partial(self._release, pool))
        return response

    async def _release(self, pool: httpx2.AsyncHTTPTransport) -> None:
        """Count a request as finished, and close its pool if that is now unused and is not among the first few."""
        self._open[pool] -= 1
        if not self._open[pool] and pool not in itertools.islice(self._open, _KEPT_POOLS):
            del self._open[pool]
            await asyncio.shield(pool.aclose())

    async def aclose(self) -> None:
        for pool in list(self._open):
            await pool.aclose()


class _Body(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, on_close: Callable[[], Awaitable[None]]) -> None:
        """Wrap a response's body, so that `on_close` is called once when it is closed."""
        self._stream = stream
        self._on_close = on_close
        self._released = False

    def __aiter__(self) -> AsyncIterator[bytes]:  # type: ignore[override, unused-ignore]
        return aiter(self._stream)

    async def aclose(self) -> None:
        """Close the response's stream, and release its place in the pool exactly once."""
        try:
            await self._stream.aclose()
        finally:
            # httpx2 closes again after a close that was cancelled. Counting both would close a pool that is in use.
            if not self._released:
                self._released = True
                await self._on_close()


@functools.lru_cache(maxsize=8)
def _authorities(file: str | None, folder: str | None, edited: int) -> ssl.SSLContext:
    """Build the TLS context. It is cached, since that takes 50 ms and OAuth makes a client at each step.

    `edited`, the file's modification time, is only part of the cache's key.
    """
    if file or folder:
        return ssl.create_default_context(cafile=file, capath=folder)
    return httpx2.create_ssl_context(trust_env=False)


def _proxy(url: httpx2.URL, environ: Mapping[str, str]) -> str | None:
    """Return the proxy for a URL by the usual environment variables, or None. Loopback is never proxied."""

    def setting(name: str) -> str:
        return environ.get(f"{name}_proxy") or environ.get(f"{name.upper()}_PROXY", "")

    with contextlib.suppress(ValueError):
        if url.host == "localhost" or ipaddress.ip_address(url.host).is_loopback:
            return None
    proxy = setting(url.scheme) or setting("all")
    # An IPv6 address is listed without its brackets.
    if not proxy or any(
        proxy_bypass_environment(host, {"no": setting("no")}) for host in (url.netloc.decode(), url.host)
    ):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
