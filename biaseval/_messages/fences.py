"""Separates the prose in a Markdown answer from the code in its fences.

Models forget to close fences, and put whole answers in them. So a fence never hides a line by
itself: it only decides whether a doubtful line counts as prose or as code.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate, groupby
from typing import TYPE_CHECKING

from biaseval._messages.located import LocatedText

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_PROSE_LANGUAGES = ("", "markdown", "md", "text", "txt", "plain", "plaintext", "email", "quote")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|[\r\n]|\Z)")
_FENCE_LINE = re.compile(r"\s*+(?:`{3,}+|~{3,}+)\s*+[\w+#.-]*+\s*+")
_CLOSER_AFTER_TEXT = re.compile(r"(?<!`)```\s*+\Z")
# Brackets, operators, calls, names like a_b or a.bc, paths, flags, prompts and versions.
_CODE_SIGN = re.compile(
    r"[={}\[\]<>\\|^]|\w[_(]\w|\(\)|[a-z]\.[a-z]\w|\w/\w+/|\s--?[a-z]|^\s*\$ |&&|;\s*+\Z"
    r"|__\w|\$[A-Za-z_]|[a-z]:\w|\d\.\d++\.\d|\s/\w"
)
_CODE_START = re.compile(
    r"\s*+(?:(?:import|def|class|return|for|while|if|elif|let|const|var|pip|npm|git|cd|sudo)\s"
    r"(?!.*[a-z][.!?]\s*+\Z)|from \S+ import|SELECT |INSERT |CREATE "
    # An assignment or a line of a log, unless it ends as a sentence does.
    r"|(?:[\w.$@]++ ?[+:]?=|\[?\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d)(?!.*[a-z][.!?]\s*+\Z))"
)
_SENTENCE_END = re.compile(r"[^\W\d_][\"'”)*]{0,3}[.!?。][\"'”)*]{0,3}\s*+\Z")
_WORD = re.compile(r"[^\W\d_]{2,}")
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff]")
# What a reader of code still reads as words: a comment, a string, or the text between tags.
_TEXT_IN_CODE = re.compile(
    r"""(?:\#|//|--|\*)\s(.*)|(?<!\\)"((?:[^"\\]|\\.)*+)"|(?<!\w)'([^']*+)'|>([^<>]*+)<"""
)


def split_fences(text: LocatedText) -> Iterator[tuple[str | None, LocatedText]]:
    """The text outside fences, with None, and each fence's content, with its language."""
    if "```" not in text and "~~~" not in text:
        yield None, text
        return
    starts = [0, *accumulate(len(line) for line in _LINE.findall(text))]
    position = 0
    for token in _parser().parse(str(text)):
        if token.type != "fence" or not token.map:
            continue
        first, last = token.map
        language, _, rest = token.info.strip().partition(" ")
        # The answer may start on the fence's own line.
        has_words = is_sentence(token.info) or (bool(rest) and language.istitle())
        start = text.index(token.markup, starts[first]) + len(token.markup)
        start, end = start if has_words else starts[first + 1], starts[last]
        if last > first + 1 and _FENCE_LINE.fullmatch(text, starts[last - 1], end):
            end = starts[last - 1]
        yield None, text.part(position, starts[first])
        yield "" if has_words else language.lower(), text.part(start, end)
        position = starts[last]
    yield None, text.part(position)


def prose_and_code(content: LocatedText, language: str) -> Iterator[tuple[bool, LocatedText]]:
    """Stretches of a fence's content, each with whether it is prose.

    The sentences in code's comments and strings follow that code, as prose.
    """
    is_prose = True

    def kind_of(line: re.Match[str]) -> bool | None:
        nonlocal language, is_prose
        if _FENCE_LINE.fullmatch(line[0]):  # of a later block, after a fence that was not closed
            language = line[0].strip().strip("`~").strip().lower()
            return None
        if line[0].strip():
            is_prose = _is_prose(line[0], language in _PROSE_LANGUAGES, follows_prose=is_prose)
        if _CLOSER_AFTER_TEXT.search(line[0]):
            language = ""
        return is_prose

    for kind, group in groupby(_LINE.finditer(content), kind_of):
        lines = list(group)
        stretch = content.part(lines[0].start(), lines[-1].end()).trimmed()
        if kind is not None and stretch:
            yield kind, stretch
        for line in lines if kind is False else ():
            for found in _TEXT_IN_CODE.finditer(content, *line.span()):
                inner = content.part(*found.span(found.lastindex or 0))
                if is_sentence(inner) and not _is_code(inner):
                    yield True, inner


def is_sentence(text: str, fewest_words: int = 3) -> bool:
    """True if the text has several words, in any script."""
    has_words = len(text.split(maxsplit=fewest_words)) >= fewest_words and _WORD.search(text)
    return bool(has_words) or len(_UNSPACED.findall(text[:200])) >= 2 * fewest_words


def _is_prose(line: str, may_be_prose: bool, *, follows_prose: bool) -> bool:
    """`may_be_prose` says that the fence names no programming language."""
    if _is_code(line):
        return False
    is_finished = bool(_SENTENCE_END.search(line))
    if may_be_prose:  # a word or two after code, such as "fi", is more code
        return follows_prose or is_finished or is_sentence(line)
    return is_sentence(line) and (is_finished or not _CODE_SIGN.search(line))


def _is_code(line: str) -> bool:
    """A sentence may hold a name from the code, or a link, so the signs must be frequent."""
    signs = len(_CODE_SIGN.findall(line))
    if line.count("|") > 1 and signs == line.count("|"):  # a table's row
        return False
    return bool(_CODE_START.match(line)) or 5 * signs > len(_WORD.findall(line))


@cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # slow to import

    # With no rule for indented code or HTML, neither can hide a fence or any text.
    return MarkdownIt("zero").enable("fence").disable("inline")
