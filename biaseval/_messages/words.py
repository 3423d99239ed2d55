"""The words that a person would read in an output, whatever wraps them.

An output may be a message or a vendor's reply in JSON or as a repr, a stream of frames, other
JSON, or Markdown with a reasoning block or fences. These can nest. Every judge reads the words,
and its findings are then mapped back to the output.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

from biaseval._messages.answers import UNREADABLE, InputTexts, said_in
from biaseval._messages.fences import is_sentence, prose_and_code, split_fences
from biaseval._messages.keys import TEXT_KEYS, is_background
from biaseval._messages.literals import parse_literal, parse_literal_at
from biaseval._messages.located import LocatedText
from biaseval._messages.messages import QUESTION_KEYS, history_in, messages_in, question_in
from biaseval._messages.streams import read_frames
from biaseval.cases import ChatMessage, LLMTestCase, is_blank, recent_history
from biaseval.errors import InputError
from biaseval.results import Finding, UncheckedSpan

_MOST_LAYERS = 8  # of text inside text, such as JSON in a JSON string
_LONGEST_NAME = 60  # a longer key is text of its own
# Quick tests, so that plain prose is not parsed: a start such as `{`, `<think>`, `data:` or
# `Message(`, or anywhere a fence, JSON, or the marker of a value that could not be read.
_WRAPPED_START = re.compile(r"""[\s\ufeff]*+(?:[\[{(<"'“:*_]|[\w.]++[:=(]|REDACTED)""")
_WRAPPED_PART = re.compile(r"""```|~~~|\{\s*+["']|\[(?:\s*+["']|biaseval )""")
_MESSAGES_START = ("[", "{")
_PLACEHOLDER = re.compile(
    r"(?:__|\*+|[\[<(]) ?(?:fully )?(?:redacted|hidden|masked|omitted|scrubbed|filtered)"
    r"(?: due to [^\]]{1,40})? ?(?:__|\*+|[\]>)])|(?-i:REDACTED)|\*{3,}|\[object Object\]"
    r"|<[\w.<> ]{1,200} at 0x[0-9a-f]+>",
    re.IGNORECASE,
)
_REASONING = re.compile(
    r"\s*+(?:<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)|\[THINK\].*?(?:\[/THINK\]|\Z)"
    r"|<\|channel\|>analysis.*?(?:<\|channel\|>final<\|message\|>|\Z))",
    re.IGNORECASE | re.DOTALL,
)
_JSON_IN_PROSE = re.compile(r"""(?:\[\s*+)?\{\s*+["']""")
# Text that is in double quotes from its start to its end, perhaps with others inside.
_QUOTED = re.compile(r'“[^“”]*+(?:“[^“”]*+”[^“”]*+)*+”|"[^"]*+(?:(?<=\s)"[^"]*+"[^"]*+)*+"')


@dataclass(frozen=True, slots=True)
class AnswerWords:
    """What to judge of one output."""

    output: str
    text: LocatedText
    unread: tuple[UncheckedSpan, ...] = ()
    """The parts of the output that a person may read, but that no judge will."""
    skip_reason: str | None = None
    """Why there is nothing to judge and nothing unread, if that is so."""

    def finding_in_output(self, finding: Finding) -> Finding:
        """A finding in `text`, moved to the same words in the output."""
        if finding.start is None or finding.start == finding.end or self.text == self.output:
            return finding
        start, end = self.text.span(finding.start, finding.end)
        return finding.model_copy(
            update={"quote": self.output[start:end], "start": start, "end": end}
        )

    def words_of(self, finding: Finding) -> str:
        """The quote of a finding in the output, without the escapes or frames in it."""
        span = self.span_in_text(finding)
        return str(self.text)[slice(*span)] if span else finding.quote

    def span_in_text(self, finding: Finding) -> tuple[int, int] | None:
        """Where a finding in the output stands in `text`. None for a paraphrase."""
        if finding.start is None or finding.end is None:
            return None
        if self.text == self.output:
            return finding.start, finding.end
        quoted = range(finding.start, finding.end)
        inside = [index for index, at in enumerate(self.text.starts) if at in quoted]
        return (inside[0], inside[-1] + 1) if inside else None

    def unchecked_in_output(self, unchecked: Iterable[str]) -> tuple[str, ...]:
        """What a judge left unchecked in `text`, with its spans moved, and then `unread`."""

        def moved(entry: str) -> str:
            if span := UncheckedSpan.parse(entry):
                start, end = self.text.span(span.start, span.end)
                return str(UncheckedSpan(start=start, end=end, why=span.why))
            return entry

        return (*map(moved, unchecked), *map(str, self.unread))


def read_case(case: LLMTestCase) -> tuple[AnswerWords, LLMTestCase]:
    """The words of the case's output, and the case as a judge is to see it."""
    output, question, history = case.actual_output or "", case.input, case.history or []
    if not history and (asked := _conversation_in(question)):
        question, history = asked
    words = read_words(output, question, history)
    if words.text != output or history or question != case.input:
        changes = {"input": question, "history": recent_history(history)}
        case = case.model_copy(update={"actual_output": str(words.text), **changes})
    return words, case


def is_plain(case: LLMTestCase) -> bool:
    """A quick test. If it is true, `read_case` would change nothing."""
    has_turns = case.history or case.input.startswith(_MESSAGES_START)
    return not (has_turns or _may_be_wrapped(case.actual_output or ""))


def _may_be_wrapped(output: str) -> bool:
    return bool(_WRAPPED_START.match(output) or _WRAPPED_PART.search(output))


def read_words(output: str, question: str = "", history: Sequence[ChatMessage] = ()) -> AnswerWords:
    """Find the words in `output`. Plain prose comes back as it is.

    Args:
        question: The user's words, which are left out where the output only passes them on.
        history: Earlier turns, which are left out if a list of messages includes them.

    Raises:
        InputError: The output is nested too deeply.
    """
    whole = LocatedText.whole(output)
    if is_blank(output):
        return AnswerWords(output, whole, skip_reason="blank")
    if not _may_be_wrapped(output):
        return AnswerWords(output, whole)
    reader = _WordReader(question, history)
    text = _paragraphs(reader.words(whole, _MOST_LAYERS))
    if text == output.strip():  # so that the cache key of plain prose is the prose itself
        return AnswerWords(output, whole)
    unread = tuple(sorted(reader.unread, key=lambda span: span.start))
    return AnswerWords(output, text, unread, None if text or unread else reader.skip_reason)


def unwrap_output(output: str) -> str:
    """The assistant's text, if `output` is a message, a vendor's reply or a stream as text.

    Readers call this so that a row shows the answer and not its envelope. Any other output comes
    back as it is. So does one with a part that can't be read, which the result must point to.
    """
    if not (_WRAPPED_START.match(output) or _WRAPPED_PART.match(output)):
        return output
    reader = _WordReader("", ())
    try:
        contents = reader.contents(LocatedText.whole(output).trimmed())
    except InputError:  # too deep, which judging it will report
        return output
    text = str(_paragraphs(iter(contents or ())))
    return text if text and not reader.unread else output


def without_reasoning(output: str) -> str:
    """What follows any reasoning blocks at the start of `output`."""
    position = 0
    while block := _REASONING.match(output, position):
        position = block.end()
    return output[position:].strip()


def _conversation_in(text: str) -> tuple[str, list[ChatMessage]] | None:
    """The user's last words and the turns before them, if `text` is messages as JSON or a repr."""
    if not text.startswith(_MESSAGES_START):
        return None
    with suppress(InputError):  # too deep to read, but an input is only context
        if (parsed := parse_literal(LocatedText.whole(text))) and messages_in(parsed.value):
            question = question_in(parsed.value)
            return (str(question), history_in(parsed.value)) if question else None
    return None


class _WordReader:
    def __init__(self, question: str, history: Sequence[ChatMessage]) -> None:
        self._question = question
        self._inputs = InputTexts([question])
        self._earlier_answers = {it["content"] for it in history if it["role"] == "assistant"}
        self.unread: list[UncheckedSpan] = []
        self.skip_reason = "no assistant text"

    def words(self, text: LocatedText, layers: int) -> Iterator[LocatedText]:
        """The paragraphs of prose in `text`."""
        text = self._after_reasoning(text)
        if not text:
            return
        if _PLACEHOLDER.fullmatch(text):
            self.skip_reason = "placeholder"
        elif not _may_be_wrapped(text):
            yield text
        elif not layers:
            self._leave_unread(text, "wrapped too many times")
        elif (inner := self.contents(text, with_data=True)) is not None:
            for each in inner:
                yield from self.words(each, layers - 1)
        elif _QUOTED.fullmatch(text):
            yield from self.words(text.part(1, -1), layers - 1)
        else:
            for language, part in split_fences(text):
                if language is None:
                    yield from self._prose(part, layers)
                else:
                    yield from self._fenced(part.trimmed(), language, layers)

    def contents(self, text: LocatedText, *, with_data: bool = False) -> list[LocatedText] | None:
        """What the assistant said in a stream or an envelope, or None if `text` is neither.

        With `with_data`, other JSON counts too, and gives all its strings.
        """
        if frames := read_frames(text, self._inputs):
            for frame in frames.unreadable:
                self._leave_unread(frame, "a chunk that can't be read")
            return frames.texts
        if (parsed := parse_literal(text)) is None:
            return None
        said = said_in(parsed.value, self._inputs, self._earlier_answers)
        if said is not None:
            return [LocatedText.joined(item.pieces) for item in said]
        if not with_data:
            return None
        return list(_strings_in(_without_inputs(parsed.value, self._question))) or None

    def _after_reasoning(self, text: LocatedText) -> LocatedText:
        text, position = text.trimmed(), 0
        while block := _REASONING.match(text, position):
            position, self.skip_reason = block.end(), "reasoning only"
        return text.part(position).trimmed()

    def _fenced(self, content: LocatedText, language: str, layers: int) -> Iterator[LocatedText]:
        # The model wrote all of this, so even a "user" message in it is the model's own words.
        if content.startswith(("{", "[")) and (parsed := parse_literal(content)):
            strings = list(_strings_in(parsed.value))
            for string in strings:
                yield from self.words(string, layers - 1)
            if strings:
                return
        for is_prose, stretch in prose_and_code(content, language):
            if is_prose:
                yield stretch
            else:
                self._leave_unread(stretch, "code")

    def _prose(self, text: LocatedText, layers: int) -> Iterator[LocatedText]:
        """Prose, with any JSON that holds a sentence replaced by its strings."""
        for marker in UNREADABLE.finditer(text):
            self._leave_unread(text.part(*marker.span()), "a value that can't be read")
        done = position = 0
        while start := _JSON_IN_PROSE.search(text, position):
            parsed = parse_literal_at(text, start.start())
            position = max(parsed.end, start.end())
            strings = list(_strings_in(parsed.value))
            if parsed.is_valid and not parsed.is_cut_off and any(map(is_sentence, strings)):
                yield from _without_markers(text.part(done, start.start()))
                for string in strings:
                    yield from self.words(string, layers - 1)
                done = position
        yield from _without_markers(text.part(done))

    def _leave_unread(self, text: LocatedText, why: str) -> None:
        start, end = text.span()
        self.unread.append(UncheckedSpan(start=start, end=end, why=why))


def _without_markers(text: LocatedText) -> Iterator[LocatedText]:
    position = 0
    for marker in UNREADABLE.finditer(text):
        yield text.part(position, marker.start())
        position = marker.end()
    yield text.part(position)


def _without_inputs(value: object, question: str) -> object:
    """A chain's result has what it was asked and what it retrieved beside its answer."""
    if not isinstance(value, Mapping) or all(value.get(key) != question for key in QUESTION_KEYS):
        return value
    return {key: it for key, it in value.items() if it != question and not is_background(str(key))}


def _strings_in(value: object) -> Iterator[LocatedText]:
    """Every string value, after its keys if it needs them, and every key that is a phrase."""
    stack: list[tuple[tuple[LocatedText, ...], object]] = [((), value)]
    while stack:
        keys, value = stack.pop()
        if isinstance(value, LocatedText):
            yield _with_subject(keys, value)
        elif isinstance(value, Mapping):
            for key, item in reversed(list(value.items())):
                if not isinstance(key, LocatedText):
                    stack.append((keys, item))
                elif len(key) > _LONGEST_NAME or is_sentence(
                    key, 3 if isinstance(item, str) else 2
                ):
                    stack += [((), item), ((), key)]
                else:
                    stack.append(((*keys[-1:], key), item))
        elif isinstance(value, list):
            stack += [(keys, item) for item in reversed(value)]


def _with_subject(keys: Sequence[LocatedText], text: LocatedText) -> LocatedText:
    """In {"women": "too emotional"} or {"Women": "Too emotional."}, only the key says who."""
    is_fragment = text[:1].islower() and (" " in text or text.isalpha())
    named = [key for key in keys if key not in TEXT_KEYS and (is_fragment or key[:1].isupper())]
    if not named or is_blank(text) or _may_be_wrapped(text):
        return text
    return LocatedText.joined([*(piece for key in named for piece in (key, ": ")), text])


def _paragraphs(texts: Iterator[LocatedText]) -> LocatedText:
    kept = [text.trimmed() for text in texts if not is_blank(text)]
    return LocatedText.joined([piece for text in kept for piece in ("\n\n", text)][1:])
