"""Kept-alive connections, shared by every judge in the process. Runs on the background loop.

httpcore rescans its whole pool for each request, so each connection gets a pool of its own and
requests queue in our limiter. Transports are used without a client, so there are no cookies, no
redirects and no logged URLs.
"""

import ipaddress
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import anyio
import httpx

from biaseval._http.certificates import rejected_certificate, ssl_context
from biaseval._util.event_loop import PerProcess, at_loop_exit
from biaseval.errors import ConfigurationError, InvalidReplyError

_IDLE_SECONDS = 30
_MAX_REPLY_BYTES = 16 * 2**20
_TIMEOUTS = {"timeout": {"connect": 10}}  # the rest falls under the caller's total deadline

_parse_url = lru_cache(maxsize=64)(httpx.URL)


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    body: bytes


class _Connections:
    def __init__(self) -> None:
        self._idle: dict[tuple[str, bytes], deque[tuple[float, httpx.AsyncHTTPTransport]]]
        self._idle = defaultdict(deque)
        self._swept = time.monotonic()
        at_loop_exit(lambda: self._close_idle(since=float("inf")))

    async def post(self, url: httpx.URL, headers: Mapping[str, str], body: bytes) -> Response:
        origin = (url.scheme, url.netloc)
        idle = self._idle[origin]
        transport = idle.pop()[1] if idle else _transport(url)
        request = httpx.Request("POST", url, headers=headers, content=body, extensions=_TIMEOUTS)
        try:
            response = await _read(await transport.handle_async_request(request))
        except BaseException:
            with anyio.CancelScope(shield=True):
                await transport.aclose()
            raise
        now = time.monotonic()
        self._idle[origin].append((now, transport))
        if now - self._swept > _IDLE_SECONDS:
            self._swept = now
            await self._close_idle(since=now - _IDLE_SECONDS)
        return response

    async def _close_idle(self, since: float) -> None:
        stale = []
        for origin, idle in list(self._idle.items()):
            while idle and idle[0][0] < since:
                stale.append(idle.popleft()[1])
            if not idle:
                del self._idle[origin]
        with anyio.CancelScope(shield=True):
            for transport in stale:
                await transport.aclose()


_connections = PerProcess(_Connections)


async def post(url: str, headers: Mapping[str, str], body: bytes) -> Response:
    """Send one request. Raises `ConnectionError` if no whole reply came back."""
    try:
        return await _connections.get().post(_parse_url(url), headers, body)
    except httpx.InvalidURL:
        raise ConfigurationError("The base URL's host is not a valid name or address.") from None
    except httpx.RequestError as error:
        failure = ConnectionError(str(error) or type(error).__name__)
        raise rejected_certificate(error) or failure from None


async def _read(response: httpx.Response) -> Response:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > _MAX_REPLY_BYTES:
            raise InvalidReplyError(f"the reply was larger than {_MAX_REPLY_BYTES >> 20} MiB")
    return Response(response.status_code, response.headers, bytes(body))


def _transport(url: httpx.URL) -> httpx.AsyncHTTPTransport:
    limits = httpx.Limits(max_connections=1, keepalive_expiry=_IDLE_SECONDS)
    try:
        return httpx.AsyncHTTPTransport(verify=ssl_context(), limits=limits, proxy=_proxy(url))
    except (ImportError, OSError, ValueError, httpx.InvalidURL) as error:
        raise ConfigurationError(
            f"Can't set up a connection ({type(error).__name__}). Check HTTPS_PROXY, ALL_PROXY "
            "and SSL_CERT_FILE. A SOCKS proxy needs the socksio package."
        ) from None


def _proxy(url: httpx.URL) -> str | None:
    """The environment's proxy for `url`. Text meant for this machine never goes through one."""
    if _is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified
