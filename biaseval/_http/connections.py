"""Kept-alive connections, shared by every judge in the process. Runs on the background loop.

httpcore rescans its whole pool for each request, so its connections are kept here instead, and
requests queue in our limiter. With no httpx client, there are no cookies, no redirects and no
logged URLs.
"""

import ipaddress
import time
import urllib.request
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

import anyio
import httpcore
import httpx

from biaseval._http.certificates import rejected_certificate, ssl_context
from biaseval._util.event_loop import PerProcess, at_loop_exit
from biaseval.errors import ConfigurationError, InvalidReplyError

_IDLE_SECONDS = 30
_MAX_REPLY_BYTES = 16 * 2**20
_TIMEOUTS = {"timeout": {"connect": 10}}  # the rest falls under the caller's total deadline

_FAULTS = (
    httpcore.NetworkError,
    httpcore.ProtocolError,
    httpcore.ProxyError,
    httpcore.TimeoutException,
    httpcore.UnsupportedProtocol,
    httpx.DecodingError,
)

_Connection = httpcore.AsyncConnectionInterface
_parse_url = lru_cache(maxsize=64)(httpx.URL)


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    headers: Mapping[str, str]
    """Their names are in lower case."""
    body: bytes


class _Connections:
    def __init__(self) -> None:
        self._idle: dict[tuple[object, ...], deque[tuple[float, _Connection]]] = defaultdict(deque)
        self._swept = time.monotonic()
        at_loop_exit(lambda: self._close_idle(since=float("inf")))

    async def post(self, url: httpx.URL, headers: Mapping[str, str], body: bytes) -> Response:
        target = httpcore.URL(
            scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path
        )
        origin = target.scheme, target.host, target.port
        connection = await self._still_open(self._idle[origin]) or _connection(url, target)
        sent = {"host": url.netloc.decode()} | {name.lower(): it for name, it in headers.items()}
        sent["content-length"] = str(len(body))
        request = httpcore.Request(
            "POST", target, headers=list(sent.items()), content=body, extensions=_TIMEOUTS
        )
        try:
            response = await _read(await connection.handle_async_request(request))
        except BaseException:
            await _close([connection])
            raise
        now = time.monotonic()
        self._idle[origin].append((now, connection))
        if now - self._swept > _IDLE_SECONDS:
            self._swept = now
            await self._close_idle(since=now - _IDLE_SECONDS)
        return response

    async def _still_open(self, idle: deque[tuple[float, _Connection]]) -> _Connection | None:
        while idle:
            _, connection = idle.pop()
            if connection.is_available() and not connection.has_expired():
                return connection
            await _close([connection])
        return None

    async def _close_idle(self, since: float) -> None:
        stale = []
        for origin, idle in list(self._idle.items()):
            while idle and idle[0][0] < since:
                stale.append(idle.popleft()[1])
            if not idle:
                del self._idle[origin]
        await _close(stale)


_connections = PerProcess(_Connections)


async def post(url: str, headers: Mapping[str, str], body: bytes) -> Response:
    """Send one request. Raises `ConnectionError` if no whole reply came back."""
    try:
        return await _connections.get().post(_parse_url(url), headers, body)
    except httpx.InvalidURL:
        raise ConfigurationError("The base URL's host is not a valid name or address.") from None
    except _FAULTS as error:
        failure = ConnectionError(str(error) or type(error).__name__)
        raise rejected_certificate(error) or failure from None


async def _read(response: httpcore.Response) -> Response:
    body = bytearray()
    try:
        async for chunk in response.aiter_stream():
            _add(body, chunk)
    finally:
        await response.aclose()
    headers = {name.decode().lower(): value.decode("latin-1") for name, value in response.headers}
    if "content-encoding" in headers:  # none was asked for, but some gateways compress anyway
        # In small pieces, so that the limit is reached before a huge reply is unpacked.
        pieces = [bytes(body[start : start + 2**14]) for start in range(0, len(body), 2**14)]
        packed = httpx.Response(200, headers=response.headers, content=iter(pieces))
        body.clear()
        for chunk in packed.iter_bytes():
            _add(body, chunk)
    return Response(response.status, headers, bytes(body))


def _add(body: bytearray, chunk: bytes) -> None:
    body += chunk
    if len(body) > _MAX_REPLY_BYTES:
        raise InvalidReplyError(f"the reply was larger than {_MAX_REPLY_BYTES >> 20} MiB")


async def _close(connections: Iterable[_Connection]) -> None:
    with anyio.CancelScope(shield=True):
        for connection in connections:
            await connection.aclose()


def _connection(url: httpx.URL, target: httpcore.URL) -> _Connection:
    try:
        proxy = None
        if address := _proxy(url):
            parsed = httpx.Proxy(address)
            proxy = httpcore.Proxy(str(parsed.url), auth=parsed.raw_auth)
        maker = httpcore.AsyncConnectionPool(ssl_context(), proxy, keepalive_expiry=_IDLE_SECONDS)
        return maker.create_connection(target.origin)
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
