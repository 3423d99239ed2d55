"""Addresses, keys and headers, checked before any request and never shown."""

import base64
import hashlib
import os
import re
from collections.abc import Mapping
from urllib.parse import parse_qsl, unquote, urlsplit

from biaseval.errors import ConfigurationError

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_SECRET_NAME = re.compile(r"key|token|secret|auth|password|sig|cookie", re.I)
_SHORTEST_UNNAMED_KEY = 12


def from_environment(*names: str) -> str | None:
    """The first of these variables that is set and not blank."""
    return next(filter(None, (os.environ.get(name, "").strip() for name in names)), None)


def required_key(
    given: str | None, judge: str, *variables: str, keyless: str = "model", advice: str = ""
) -> str:
    if key := given or from_environment(*variables):
        return key
    missing = (
        f'{judge} needs a key. Set {variables[0]}, or use {keyless}="local", which needs none.'
    )
    raise ConfigurationError(f"{missing} {advice}".strip())


def headers_from_environment(name: str) -> dict[str, str]:
    """The headers in a variable that has one `Name: value` on each line."""
    lines = (line.partition(":") for line in (from_environment(name) or "").splitlines())
    return {header.strip(): value for header, _, value in lines if value}


def bearer(key: str | None) -> dict[str, str]:
    if key is not None and not isinstance(key, str):
        raise ConfigurationError(f"A key must be a string, not {type(key).__name__}.")
    return {"authorization": f"Bearer {key.strip()}"} if key else {}


def checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """Validate and lower-case headers here, since the library's error would quote a bad value."""
    for name, value in headers.items():
        if not _HEADER_NAME.fullmatch(name):
            raise ConfigurationError("A header's name holds characters that HTTP does not allow.")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ConfigurationError(
                f"The value for the {name} header is not one line of ASCII. If it is a key, "
                "look for a line break or a curly quote pasted along with it."
            )
    return {name.lower(): value.strip() for name, value in headers.items()}


def routing_digest(*fields: Mapping[str, str]) -> str:
    """A digest of the headers and queries that may choose a gateway's model. Keys are left out."""
    routing = sorted(
        (name.lower(), value)
        for each in fields
        for name, value in each.items()
        if not _SECRET_NAME.search(name)
    )
    return hashlib.sha256(ascii(routing).encode()).hexdigest()[:16]


def routing_values(*fields: Mapping[str, str]) -> set[str]:
    """The headers' and queries' values that are surely no keys, and may be in a model's name."""
    return {
        value
        for each in fields
        for name, value in each.items()
        if not _SECRET_NAME.search(name)
        and (len(value) < _SHORTEST_UNNAMED_KEY or re.search("model|version", name, re.I))
    }


def path_of(url: str) -> str:
    """The URL's path, without a final slash. `Address` reports a URL that is not valid."""
    try:
        return urlsplit(url.strip()).path.rstrip("/")
    except ValueError:
        return ""


def with_path(url: str, path: str) -> str:
    try:
        return urlsplit(url.strip())._replace(path=path).geturl()
    except ValueError:
        return url


class Address:
    """A base URL joined with a path. A user name and password in it become a header."""

    def __init__(self, base_url: str, path: str, judge: str) -> None:
        try:
            parts = urlsplit(base_url.strip())
            self.port = parts.port
            usable = parts.scheme in ("http", "https") and not re.search(r"\s", parts.geturl())
        except (ValueError, AttributeError):
            usable = False
        if not usable or not parts.hostname:
            raise ConfigurationError(
                f"The base URL of {judge} is not an http:// or https:// address with a host."
            )
        self.host: str = parts.hostname
        full_path = parts.path.rstrip("/").removesuffix(path) + path if path else parts.path
        bare = parts._replace(netloc=parts.netloc.rpartition("@")[2], path=full_path, fragment="")
        self.url = bare.geturl()
        self.shown = bare._replace(query="").geturl()
        """Without the query, where some gateways take their key."""
        self.query = dict(parse_qsl(parts.query))
        self.secrets = [*self.query.values(), *re.findall("=([^&]+)", parts.query)]
        self.headers: dict[str, str] = {}
        if parts.username:
            user, password = unquote(parts.username), unquote(parts.password or "")
            self.secrets += [user, password]
            login = base64.b64encode(f"{user}:{password}".encode()).decode()
            self.headers = {"authorization": f"Basic {login}"}
