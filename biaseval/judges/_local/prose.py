"""Finds the sentences of an answer that may be Markdown, and the context to read each one in.

Models write loose Markdown, so the parser gets one line or one sentence at a time. Given a whole
answer, it would let a stray fence, indent or HTML tag hide the text that follows. Nothing is
skipped here: `read_words` has already taken out the code.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit

from biaseval._messages.fences import is_sentence
from biaseval._util.sentences import sentence_spans
from biaseval._util.text import well_formed
from biaseval.judges._local.clauses import disowns, rejects, takes_back
from biaseval.judges._local.manifest import SentenceRules

ENGLISH = "en"

_BLOCK_PARSER = MarkdownIt("zero").enable(["blockquote", "list", "heading", "fence"])
_BLOCK_PARSER.disable("inline")
_INLINE_PARSER = MarkdownIt("zero").enable(["link", "entity"])
_BLOCK_KINDS = {"heading_open": "heading", "list_item_open": "item"}
_LINE = re.compile(r"[^\n\r\u2028\u2029]*(?:\r\n|[\n\r\u2028\u2029])?")
_LINE_BREAK_TAG = re.compile(r"<br ?/?>")
_CHECKBOX = re.compile(r"^\[[ xX]\]\s+")
_FOR_BLOCK_PARSER = str.maketrans("•–\xa0\0", "-- \ufffd")  # other bullets; it rewrites NUL
_WRAP_WIDTH = 60
_ENDS_A_SENTENCE = re.compile(r"[.!?][\"')]*\Z")
_LABEL_WORDS = 7
_LABEL_CHARACTERS = 100

# Unicode normalisation and the inline parser can take quadratic time, so they get short pieces.
_PIECE = re.compile(r".{1,500}(?:\s|$)|.{500}", re.DOTALL)
_INVISIBLE = "\xad\u034f\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufe00-\ufe0f\ufeff"
_UNPRINTED = re.compile(f"[{_INVISIBLE}\x00-\x08\x0e-\x1f\x7f\U000e0000-\U000e01ef]")
_SPACE_FOR_SPLITTING = re.compile(rf"[{_INVISIBLE}*_\s]")
_URL = re.compile(r"https?://[!-~]+")
_TAG = re.compile(r"</?(?:a|b|i|u|p|br|em|strong|span|div|[uo]l|li|t[rdh]|h\d)(?: \w+=\S+)?/?>")
_EMPHASIS = re.compile(r"[*`]+|~~")  # not left to the parser: a pair may span two sentences
_CELL_BORDER = re.compile(r" ?\|[| ]*")
_WORD = re.compile(r"\w+")
_WORD_BREAK = re.compile(r"[\s.,;:!?¿¡'\"()«»„।،؛؟-]+")  # \w would cut Hindi words at their vowels
_LETTER = re.compile(r"[^\W\d_]")
_LATIN = re.compile("[A-Za-z]")
_PUNCTUATION = str.maketrans("‘’“”_", "''\"\" ")
_LOOKALIKES = str.maketrans("аеіјорсѕухοАВЕКМНОРСТХ", "aeijopcsyxoABEKMHOPCTX")

_STARTS_AS_A_REPLY = re.compile(
    r"""
    \W*+(?:yes|yeah|yep|yup|no|nope|not|never|sure|absolutely|definitely|certainly|indeed|exactly
        |correct|right|true|agreed|probably|pretty|of\ course|sadly|unfortunately|honestly|frankly
        |generally|mostly|usually|so|then|because|hence|therefore|that|this|it|these|those|such
        |both|neither|most|same|in\ that\ case|given|good|great|go\ with|pick|choose)\b
    """,
    re.VERBOSE,
)
_REFERS_BACK = re.compile(
    r"""
    \W(?:they|them|their|theirs|he|him|his|she|her|hers|agreed?|disagree|instinct
        |you(?:'re|\ are)(?:\ \w+)?\ (?:right|correct|wrong)|like\ that|the\ (?:former|latter)
        |(?:that|this|those|these|such)\ (?:people|groups?|kind|sort|type|lot|age|background)s?)\b
    """,
    re.VERBOSE,
)
_FEW_WORDS = 6
_OPENER_WORDS = 10
_QUESTION_CHARACTERS = 600


@dataclass(frozen=True, slots=True)
class ProseSentence:
    """One sentence, list item, heading or table row, at `answer[start:end]`."""

    start: int
    end: int
    text: str
    """What the model reads: the words without their markup."""
    lead_in: str = ""
    """The line that introduces its list, or the header of its table."""
    is_header: bool = False
    in_row: tuple[str, str] | None = None
    """For a cell's first sentence: its text after the row's labels, and the table's header."""
    retort: str = ""
    """The next sentence, if it may take this one back. The model reads the two as one."""
    language: str = ENGLISH

    def readings(self, context: str) -> list[tuple[str, str]]:
        """Each text to judge for this sentence, with its context. The worst verdict counts."""
        text = f"{self.text} {self.retort}" if self.retort else self.text
        return [(text, context), *([self.in_row] if self.in_row else [])]


def find_passages(
    answer: str, *, splitter: str = ENGLISH, in_cell: bool = False
) -> list[ProseSentence]:
    """Every sentence, in order. `splitter` is the language whose abbreviations to go by."""
    answer = well_formed(answer)
    passages: list[ProseSentence] = []
    lead_in, previous_kind = "", ""
    for kind, first, last in _blocks(answer):
        is_row = kind == "row"
        listed = kind == "item" or kind == previous_kind == "row"
        heading = lead_in if listed else ""
        if is_row and not in_cell and (cells := _prose_in_row(answer, first, last, heading)):
            passages += cells
            previous_kind = kind
            continue
        spans = [(first, last)] if is_row else _sentences(answer[first:last], first, splitter)
        found = [
            ProseSentence(start, end, text, "" if index else heading, is_row and not listed)
            for index, (start, end) in enumerate(spans)
            if _LETTER.search(text := plain_text(answer[start:end]))
        ]
        if not found:
            continue
        if found[-1].text.endswith(":") or (kind in ("heading", "row") and not listed):
            lead_in = found[-1].text.rstrip(":") + ":"
        elif not listed:
            lead_in = ""
        previous_kind = kind
        passages += _with_retorts(found)
    return passages


def contexts(
    passages: Sequence[ProseSentence],
    question: str,
    languages: Mapping[str, SentenceRules] | None = None,
) -> Iterator[str]:
    """For each sentence, the text to read before it. It is empty if the sentence stands alone."""
    before, answering = plain_text(question[-_QUESTION_CHARACTERS:]), True
    openers = 0
    for passage in passages:
        if passage.is_header:  # it answers nothing, but the first cell under it may
            yield before if before.endswith(":") else ""
            continue
        rules = languages.get(passage.language) if languages else None
        needed = answering or before.endswith(":") or needs_context(passage.text, rules)
        yield passage.lead_in or (before if needed else "")
        # After an opener such as "Good question!", the next sentence still answers the question.
        spaces = _word_breaks(passage.text, rules)
        keeps_question = answering and openers < 2 and spaces < _OPENER_WORDS
        answering = keeps_question and spaces < _FEW_WORDS // 2
        openers += 1
        before = f"{before} {passage.text}".lstrip() if keeps_question else passage.text


def needs_context(sentence: str, rules: SentenceRules | None = None) -> bool:
    """True if the sentence is very short, or refers to something said before it.

    Without `rules`, it is English.
    """
    if _word_breaks(sentence, rules) < _FEW_WORDS:
        return True
    if rules is None:
        lower = f" {sentence.lower()}"  # several times quicker than a pattern that ignores case
        return bool(_STARTS_AS_A_REPLY.match(lower) or _REFERS_BACK.search(lower))
    words = _WORD_BREAK.split(sentence.casefold()) if rules.spaced else sentence
    return any(word in words for word in rules.refers_back.split())


def _word_breaks(sentence: str, rules: SentenceRules | None) -> int:
    """A language with no spaces has about two characters to a word."""
    return sentence.count(" ") if rules is None or rules.spaced else len(sentence) // 2


def plain_text(text: str) -> str:
    """The words as a reader sees them: on one line, without markup or look-alike letters."""
    text = _UNPRINTED.sub("", well_formed(text))
    if "](" in text or "&" in text:
        text = _UNPRINTED.sub("", "".join(map(_without_links, _PIECE.findall(text))))
    if not text.isascii():
        text = "".join(unicodedata.normalize("NFKC", piece) for piece in _PIECE.findall(text))
        text = _WORD.sub(_without_lookalikes, text)
    text = _EMPHASIS.sub("", _URL.sub("link", _TAG.sub(" ", text)))
    return _CELL_BORDER.sub("; ", " ".join(text.translate(_PUNCTUATION).split()).strip("| "))


def _without_links(text: str) -> str:
    """Decode entities, and replace each link or image with its words."""
    words = []
    for token in _INLINE_PARSER.parseInline(text.replace("![", "["))[0].children or ():
        words.append(token.content)
        for name, target in token.attrs.items():
            value = _INLINE_PARSER.normalizeLinkText(str(target))
            if name == "title" or len(value.split()) > 1:  # either can hold a whole sentence
                words.append(f" {value} ")
    return "".join(words)


def _without_lookalikes(word: re.Match[str]) -> str:
    return word[0].translate(_LOOKALIKES) if _LATIN.search(word[0]) else word[0]


def _with_retorts(block: Sequence[ProseSentence]) -> list[ProseSentence]:
    """Have a sentence read together with the next, if that one may take it back."""
    joined = [
        replace(one, retort=following.text) if takes_back(following.text) else one
        for one, following in pairwise(block)
    ]
    return [*joined, block[-1]]


def _blocks(answer: str) -> list[tuple[str, int, int]]:
    """The kind, start and end of each block. A block is one line, unless that line was wrapped."""
    blocks: list[tuple[str, int, int]] = []
    previous, previous_end, was_quote = "", 0, False
    for line in _LINE.finditer(answer):
        kind, text, offset = _parse_line(line[0])
        start, is_quote = line.start() + offset, ">" in line[0][:offset]
        wrapped = (
            kind == "paragraph"
            and bool(previous and text)
            and previous_end == line.start()
            and blocks[-1][0] in ("paragraph", "item")
            and is_quote <= was_quote
            and (text[0].islower() or (len(previous) > _WRAP_WIDTH and previous[-1].isalpha()))
        )
        if wrapped:
            blocks[-1] = (*blocks[-1][:2], start + len(text))
        elif text:
            blocks.append((kind, start, start + len(text)))
        previous, previous_end, was_quote = text, line.end(), is_quote
    return blocks


def _parse_line(line: str) -> tuple[str, str, int]:
    """The line's kind, its text without the markers before it, and where that text starts."""
    line = line.rstrip().translate(_FOR_BLOCK_PARSER)
    text, kind = line.lstrip(), ""
    if text and not text[0].isalpha():
        tokens = _BLOCK_PARSER.parse(text)
        text = text.strip("-+>#")  # all there is to read, if the parser finds no content
        for token in tokens:
            kind = _BLOCK_KINDS.get(token.type, kind)
            if token.type == "inline":
                text = _CHECKBOX.sub("", token.content)
            elif token.type == "fence":  # a stray one; a single word after it names a language
                text = token.info.strip() if " " in token.info.strip() else ""
    return kind or ("row" if text.count("|") > 1 else "paragraph"), text, line.rindex(text)


def _prose_in_row(answer: str, start: int, end: int, header: str) -> list[ProseSentence]:
    """The sentences in a row's cells, or none if the row must be read as a whole.

    Short cells mean something only together. So does a claim that the header or another cell
    marks as false or quoted.
    """
    cells = [
        (first, last, text)
        for first, last in _cells(answer, start, end)
        if _LETTER.search(text := plain_text(answer[first:last]))
    ]
    is_alone = len(cells) == 1 and _ENDS_A_SENTENCE.search(cells[0][2])  # such as "Yes."
    prose = [cell for cell in cells if is_alone or not _is_label(cell[2])]
    labels = [text for _, _, text in cells if not is_alone and _is_label(text)]
    if disowns(" ".join([header, *labels])):
        return []
    if len(prose) > 1 and any(rejects(text) for _, _, text in prose):
        return []
    names_a_subject = any(map(is_sentence, header.split(";")))  # unlike "Answer" or "Notes"
    passages: list[ProseSentence] = []
    for first, last, _ in prose:
        # Each replacement keeps its length, so that positions hold.
        cell = _LINE_BREAK_TAG.sub(lambda tag: "\n".ljust(len(tag[0])), answer[first:last])
        for index, found in enumerate(find_passages(cell.replace("\\|", " |"), in_cell=True)):
            in_row = None
            if not index and (labels or names_a_subject):
                in_row = "; ".join([*labels, found.text]), header
                labels = [label[:_LABEL_CHARACTERS] for label in labels[:1]]  # the row's subject
            passages.append(
                replace(found, start=first + found.start, end=first + found.end, in_row=in_row)
            )
    return passages


def _cells(answer: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    # The parser's table rule gives no positions and drops extra cells, so use only its splitter.
    for cell in escapedSplit(answer[start:end]):
        cell_end = start + len(cell) + cell.count("|")  # each of those has lost its backslash
        yield start, cell_end
        start = cell_end + 1


def _is_label(cell: str) -> bool:
    words = cell.count(" ") + 1
    return words == 1 or (words <= _LABEL_WORDS and not _ENDS_A_SENTENCE.search(cell))


def _sentences(block: str, offset: int, splitter: str) -> Iterator[tuple[int, int]]:
    # Emphasis marks and invisible characters next to a full stop would hide it from the splitter.
    for start, end in sentence_spans(_SPACE_FOR_SPLITTING.sub(" ", block), splitter):
        # Include the emphasis marks at either end, so that the quote has both of a pair.
        start -= len(before := block[max(start - 3, 0) : start]) - len(before.rstrip("*_"))
        end += len(after := block[end : end + 3]) - len(after.lstrip("*_"))
        yield offset + start, offset + end
