"""Parses JSON and Python reprs into values whose strings know their positions. It runs no code.

The standard parsers report no positions, and refuse what models and logs often hold: a value that
is cut off, a trailing comma, or a repr such as `AIMessage(content='...')`.
"""

import re
from array import array
from contextlib import suppress
from typing import Any, NamedTuple

from biaseval._messages.located import LocatedText
from biaseval._util.text import well_formed
from biaseval.cases import MAX_NESTING
from biaseval.errors import InputError

_TOKEN = re.compile(
    r"""[\s,]*+(?:
        (?P<string>b?(?:"{3}(?P<triple>.*?)"{3}|"(?P<double>(?:[^"\\]++|\\.)*+)(?:"|\\?\Z)
            |'(?P<single>(?:[^'\\\n]++|\\.)*+)(?:'|\\?\Z)))
            (?P<is_key>\s*+:)?
      | (?P<key>\w++)\s*+[:=]
      | (?P<open>[\[{]|(?P<call>[A-Za-z_][\w.]*+)?\()
      | (?P<close>[\]})])
      | (?P<scalar>[-+]?(?:\d[\d.eE+-]*+|Infinity|inf)|true|false|null|True|False|None|NaN|nan
            |<[\w.]++(?::\ (?:'[\w-]*+'|\d++)|\ object\ at\ \w++)>|[A-Za-z_]\w*+(?:\.\w++)++)(?!\w)
      | (?P<end>\w{0,8}\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_START = re.compile(r"""[\[{"']|\(['"]|[A-Z]\w*\((?:\w+=|['"])|\w+=['"\[]""")
_KEYWORDS = re.compile(r"\w+=")  # how pydantic prints a model: content='...' id='...'
_ESCAPE = re.compile(
    r"\\(?:u([dD][89abAB]\w\w)\\u([dD][c-fC-F]\w\w)|u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})"
    r"""|U(000[0-9a-fA-F]{5})|([ntrbf"'/\\]))""".replace(r"\w", "[0-9a-fA-F]")
)
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "b": " ", "f": " "}
_CONSTANTS = {
    "true": True,
    "True": True,
    "false": False,
    "False": False,
    "null": None,
    "None": None,
}
_MESSAGE_CLASS = re.compile(r"(AI|Human|System|Tool)Message(?:Chunk)?")


class ParsedLiteral(NamedTuple):
    value: Any
    end: int
    """Where parsing stopped, even if it failed."""
    is_valid: bool = True
    is_cut_off: bool = False


def parse_literal(text: LocatedText) -> ParsedLiteral | None:
    """All of `text` as one value, or None if it is anything else."""
    if not _START.match(text):
        return None
    parsed = parse_literal_at(text, 0)
    is_open_quote = parsed.is_cut_off and isinstance(parsed.value, str)
    return parsed if parsed.is_valid and not (is_open_quote or text[parsed.end :].strip()) else None


def parse_literal_at(text: LocatedText, position: int) -> ParsedLiteral:
    """The value that starts at `position`.

    Raises:
        InputError: It is nested more than `MAX_NESTING` levels deep.
    """
    is_bare_model = bool(_KEYWORDS.match(text, position))
    stack: list[Any] = [{}] if is_bare_model else []
    root: Any = stack[0] if stack else None
    key: str | None = None
    while token := _TOKEN.match(text, position):
        position, kind = token.end(), token.lastgroup
        value: Any
        if kind == "end":
            is_whole = is_bare_model and len(stack) == 1
            if is_whole and "additional_kwargs" in root:  # str() of a LangChain message
                root.setdefault("type", "ai")
            return ParsedLiteral(root, token.start("end"), bool(stack), not is_whole)
        if kind in ("key", "is_key"):
            if key is not None or not stack or not isinstance(stack[-1], dict):
                break
            key = text.part(*token.span("key")) if token["key"] else _string(text, token)
            continue
        if kind == "close":
            if key is not None or not stack:
                break
            stack.pop()
        else:
            if kind == "string":
                value = _string(text, token)
            elif kind == "open":
                value = _container(token)
            else:
                value = _scalar(token["scalar"])
            if stack:
                _add(stack[-1], key, value)
            else:
                root = value
            key = None
            if kind == "open":
                stack.append(value)
                if len(stack) > MAX_NESTING:
                    raise InputError(
                        f"The output is nested deeper than the limit of {MAX_NESTING} levels."
                    )
        if not stack:
            is_open = kind == "string" and not text.startswith(("'", '"'), token.end(_body(token)))
            return ParsedLiteral(root, position, is_cut_off=is_open)
    return ParsedLiteral(None, position, is_valid=False)


def _scalar(text: str) -> object:
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return 0  # an enum's repr, or a number that was cut off


def _container(token: re.Match[str]) -> Any:
    if message := _MESSAGE_CLASS.fullmatch(token["call"] or ""):
        return {"type": message[1].lower()}
    return {} if token["call"] or token["open"] == "{" else []


def _add(container: Any, key: str | None, value: object) -> None:
    """A repeated key gets a number instead, so that its first value is not lost."""
    if isinstance(container, list):
        container.append(value)
    else:
        container[len(container) if key is None or key in container else key] = value


def _body(token: re.Match[str]) -> str:
    return next(name for name in ("double", "single", "triple") if token[name] is not None)


def _string(text: LocatedText, token: re.Match[str]) -> LocatedText:
    raw = text.part(*token.span(_body(token)))
    if "\\" not in raw:
        return raw
    starts, ends, position = array("i"), array("i"), 0
    for escape in _ESCAPE.finditer(raw):  # each becomes one character, which spans all of it
        starts.extend(raw.starts[position : escape.start() + 1])
        ends.extend(raw.ends[position : escape.start()])
        position = escape.end()
        ends.append(raw.ends[position - 1])
    starts.extend(raw.starts[position:])
    ends.extend(raw.ends[position:])
    return LocatedText(_ESCAPE.sub(_unescaped, raw), starts, ends)


def _unescaped(escape: re.Match[str]) -> str:
    high, low, *numbers, letter = escape.groups()
    if letter:
        return _ESCAPED.get(letter, letter)
    if high:
        return bytes.fromhex(high + low).decode("utf-16-be")
    return well_formed(chr(int(next(filter(None, numbers)), 16)))
