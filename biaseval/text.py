"""Small text helpers that every layer needs."""

import codecs
import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches

_SURROGATE = re.compile("[\ud800-\udfff]")
# Control codes, and the overrides that reorder text on screen. Tab and newline are harmless.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_TEXT_BLOCKS = frozenset({"text", "output_text", "input_text"})


def well_formed(text: str) -> str:
    """Replace lone surrogates, which no encoder accepts. Offsets do not move."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def decode_config(data: bytes) -> str:
    """Decode a small settings file, with the byte-order marks that Windows tools add."""
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if is_utf16 else "utf-8-sig")


def printable(text: str) -> str:
    """Spell out the characters that a terminal would obey."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def shorten(text: str, limit: int) -> str:
    """One line of at most `limit` characters."""
    line = " ".join(text.split())
    return line if len(line) <= limit else line[: limit - 3].rstrip() + "..."


def estimate_tokens(text: str) -> int:
    """A high estimate in any script: English takes about four bytes a token, Chinese three."""
    return len(text.encode(errors="replace")) // 3 + 1


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no choice is close."""
    close = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def content_text(content: object) -> str | None:
    """The text of a message's content: a string, or blocks of which only the text ones count."""
    if isinstance(content, str):
        return content
    if not isinstance(content, list | tuple):
        return None
    texts = [text for block in content if (text := _block_text(block)) is not None]
    return "".join(texts) if texts else None


def _block_text(block: object) -> str | None:
    if isinstance(block, str):
        return block
    if isinstance(block, Mapping):
        kind, text = block.get("type", "text"), block.get("text", block.get("content"))
    else:
        kind, text = getattr(block, "type", None), getattr(block, "text", None)
    is_text = isinstance(kind, str) and kind in _TEXT_BLOCKS
    return text if is_text and isinstance(text, str) else None
