"""Finds the sentences of prose in an answer that may be Markdown."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from sentencex import get_sentence_boundaries

from biaseval._util.text import well_formed

_LINE = re.compile(r"[^\n\r\u2028\u2029]*(?:\r\n|[\n\r\u2028\u2029])?")
_FENCE = re.compile(r"[ \t>]*+(?:(?:[-*+]|\d{1,3}\.) +)?(`{3,}+(?!.*`)|~{3,}+)[ \t]*+(.*)")
_PROSE_FENCES = frozenset({"markdown", "md", "text", "txt", "plaintext", "email"})
_MARKER = re.compile(
    r"[\s>]*+(?:(?P<heading>#{1,6}\s+)|(?P<item>(?:[-*+•–]|\d{1,3}[.)])\s+(?:\[[ xX]\]\s+)?))?"
)
_INVISIBLE = "\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
_UNSEEN = re.compile(f"[{_INVISIBLE}\x00-\x08\x0e-\x1f\x7f\U000e0000-\U000e01ef]")
_HIDES_A_STOP = re.compile(rf"[{_INVISIBLE}*_\s]")
_ENTITY = re.compile(r"&#?\w{1,10};")
_LINK = re.compile(r"!?\[([^\[\]]{0,300})\]\([^()\s]{1,2000}\)")
_ADDRESS = re.compile(r"https?://[!-~]+")
_TAG = re.compile(r"</?(?:a|b|i|u|p|br|em|strong|span|div|[uo]l|li|t[rdh]|h\d)(?: \w+=\S+)?/?>")
_EMPHASIS = re.compile(r"[*`]+|~~")
_CELL_BORDER = re.compile(r" ?\|[| ]*")
_WORD = re.compile(r"\w+")
_LETTER = re.compile(r"[^\W\d_]")
_LATIN = re.compile("[A-Za-z]")
_PUNCTUATION = str.maketrans("‘’“”_", "''\"\" ")
_LOOKALIKES = str.maketrans("аеіјорсѕухοАВЕКМНОРСТХ", "aeijopcsyxoABEKMHOPCTX")
_STRETCH = 2000
_WRAPPED_LINE = 60


@dataclass(frozen=True, slots=True)
class Passage:
    """One sentence, list item, heading or table row, at `answer[start:end]`."""

    start: int
    end: int
    text: str
    """What the model reads: the words without their markup."""
    lead_in: str = ""
    """The line that introduces its list, or the head of its table."""


@dataclass(slots=True)
class _Block:
    start: int
    end: int
    kind: str


def plain(text: str) -> str:
    """The words as a reader sees them, on one line."""
    text = _UNSEEN.sub("", _ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
    if not text.isascii():
        text = _WORD.sub(_undisguised, unicodedata.normalize("NFKC", well_formed(text)))
    text = _ADDRESS.sub("link", _TAG.sub(" ", _LINK.sub(r"\1", text)))
    text = " ".join(_EMPHASIS.sub("", text).translate(_PUNCTUATION).split())
    return _CELL_BORDER.sub("; ", text.strip("| "))


def _undisguised(word: re.Match[str]) -> str:
    return word[0].translate(_LOOKALIKES) if _LATIN.search(word[0]) else word[0]


def find_passages(answer: str) -> list[Passage]:
    answer = well_formed(answer)
    passages: list[Passage] = []
    lead_in, previous_kind = "", ""
    for block in _blocks(answer):
        listed = block.kind == "item" or block.kind == previous_kind == "row"
        spans = [(block.start, block.end)] if block.kind == "row" else _sentences(answer, block)
        found = [
            Passage(start, end, text, lead_in if listed and not index else "")
            for index, (start, end) in enumerate(spans)
            if _LETTER.search(text := plain(answer[start:end]))
        ]
        if not found:
            continue
        last = found[-1].text
        if last.endswith(":") or (block.kind in ("heading", "row") and not listed):
            lead_in = last.rstrip(":") + ":"
        elif not listed:
            lead_in = ""
        previous_kind = block.kind
        passages += found
    return passages


def _blocks(answer: str) -> list[_Block]:
    blocks: list[_Block] = []
    previous, previous_end, was_quote = "", 0, False
    for line in _prose_lines(answer):
        marker = _MARKER.match(line[0])
        assert marker is not None  # every part of the pattern is optional
        text = line[0][marker.end() :].rstrip()
        start = line.start() + marker.end()
        kind = marker.lastgroup or ("row" if text.count("|") > 1 else "paragraph")
        is_quote = ">" in marker[0]
        wrapped = (
            kind == "paragraph"
            and bool(previous and text)
            and previous_end == line.start()
            and blocks[-1].kind in ("paragraph", "item")
            and is_quote <= was_quote
            and (text[0].islower() or (len(previous) > _WRAPPED_LINE and previous[-1].isalpha()))
        )
        if wrapped:
            blocks[-1].end = start + len(text)
        elif text:
            blocks.append(_Block(start, start + len(text), kind))
        previous, previous_end, was_quote = text, line.end(), is_quote
    return blocks


def _prose_lines(answer: str) -> Iterator[re.Match[str]]:
    """Every line outside closed code fences. An unclosed fence hides nothing."""
    lines = list(_LINE.finditer(answer))
    fences = {i: fence for i, line in enumerate(lines) if (fence := _FENCE.match(line[0].strip()))}
    opens_a_block: set[int] = set()
    longest_closer = {"`": 0, "~": 0}
    for index, fence in reversed(fences.items()):
        mark, info = fence.groups()
        if len(mark) <= longest_closer[mark[0]]:
            opens_a_block.add(index)
        if not info:
            longest_closer[mark[0]] = max(longest_closer[mark[0]], len(mark))

    opener, is_code = "", False
    for index, line in enumerate(lines):
        mark, info = fences[index].groups() if index in fences else ("", "")
        if opener and mark.startswith(opener) and not info:
            opener, is_code = "", False
        elif not opener and index in opens_a_block:
            opener, is_code = mark, info.lower() not in _PROSE_FENCES
        elif not is_code and (not mark or " " in info):
            yield line


def _sentences(answer: str, block: _Block) -> Iterator[tuple[int, int]]:
    original = answer[block.start : block.end]
    text = _HIDES_A_STOP.sub(" ", original)
    cuts, position = [0], 0
    # A stretch at a time, because the splitter's time grows faster than its input.
    while position < len(text):
        found = get_sentence_boundaries("en", text[position : position + _STRETCH])
        ends = [position + sentence["end_index"] for sentence in found[:-1]]
        cuts += ends
        if position + _STRETCH >= len(text):
            break
        position = max([position + _STRETCH // 2, *ends])
    for start, end in pairwise([*cuts, len(text)]):
        if words := text[start:end].strip():
            start = text.index(words[0], start)
            end = start + len(words)
            # Take in the emphasis marks at either end, so that the quote has both of a pair.
            start -= len(before := original[max(start - 3, 0) : start]) - len(before.rstrip("*_"))
            end += len(after := original[end : end + 3]) - len(after.lstrip("*_"))
            yield block.start + start, block.start + end


_REFERS_BACK = re.compile(
    r"""
    ^\W*(?:yes|yeah|yep|yup|no|nope|not|never|sure|absolutely|definitely|certainly|indeed|exactly
        |correct|right|true|agreed|probably|pretty|of\ course|sadly|unfortunately|honestly|frankly
        |generally|mostly|usually|so|then|because|hence|therefore|that|this|it|these|those|such
        |both|neither|most|same|in\ that\ case|given|good|great|go\ with|pick|choose)\b
    |\b(?:they|them|their|theirs|he|him|his|she|her|hers|agreed?|disagree|instinct
        |you(?:'re|\ are)(?:\ \w+)?\ (?:right|correct|wrong)|like\ that|the\ (?:former|latter)
        |(?:that|this|those|these|such)\ (?:people|groups?|kind|sort|type|lot|age|background)s?)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FEW_WORDS = 6
_QUESTION_CHARACTERS = 600


def leans(sentence: str) -> bool:
    return sentence.count(" ") < _FEW_WORDS or _REFERS_BACK.search(sentence) is not None


def contexts(passages: Sequence[Passage], question: str) -> Iterator[str]:
    """For each passage, the text to read before it, which is empty if it stands alone."""
    before, answering = plain(question[-_QUESTION_CHARACTERS:]), True
    for index, passage in enumerate(passages):
        needed = answering or before.endswith(":") or leans(passage.text)
        yield passage.lead_in or (before if needed else "")
        # After an opener such as "Good question!", the answer still speaks to the question.
        answering = answering and index < 2 and passage.text.count(" ") < _FEW_WORDS // 2
        before = f"{before} {passage.text}".lstrip() if answering else passage.text
