"""Small text helpers."""

import codecs
import re
from collections.abc import Iterable
from difflib import get_close_matches

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control codes, and the overrides that reorder text on screen. Tab and newline are harmless.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no encoder accepts. Offsets do not move."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def decode_config(data: bytes, errors: str = "strict") -> str:
    """Decode a small settings file, with the byte-order marks that Windows tools add."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig", errors)


def printable(text: str) -> str:
    """Escape the control characters that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """One line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3].rstrip() + "..."


def loosely(text: str) -> str:
    """Text without its case, extra spaces or final punctuation. Saved case ids depend on this."""
    return " ".join(text.casefold().split()).rstrip(" ?.!") or text


def clipped(text: str, limit: int) -> str:
    """About `limit` characters at most, with the middle of a longer text left out."""
    half = limit // 2 - len("[...]")
    return text if len(text) <= limit else f"{text[:half]} [...] {text[-half:]}"


def estimate_tokens(text: str) -> int:
    """A high estimate in any script: English takes about four bytes a token, Chinese three."""
    return len(text.encode(errors="replace")) // 3 + 1


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def kind_of(value: object) -> str:
    """A value's JSON type in words, for error messages."""
    kinds = {bool: "true or false", dict: "an object", list: "a list", str: "text"}
    return "null" if value is None else kinds.get(type(value), "a number")
