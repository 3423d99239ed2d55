"""Joins the chunks of a stream into one answer: live objects, or SSE and NDJSON frames as text."""

import codecs
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from biaseval._messages.answers import (
    InputTexts,
    TextOrigin,
    texts_in,
    unopened_in,
    unreadable_marker,
)
from biaseval._messages.fences import is_sentence
from biaseval._messages.keys import TEXT_KEYS, is_bookkeeping
from biaseval._messages.literals import parse_literal, parse_literal_at
from biaseval._messages.located import LocatedText
from biaseval._messages.messages import field_of, has_field, read_message, state_of
from biaseval._messages.tool_calls import argument_texts, tool_arguments
from biaseval.cases import MAX_WRAPPED_CHARACTERS

_DELTA_EVENT = re.compile(
    r"content_block_delta|response\.((output_)?text|\w*transcript|refusal)\.delta"
)
# The vendors' other events repeat text that their deltas give.
_REPEATING_EVENT = re.compile(
    r"response\.(created|queued|in_progress|\w+\.\w.*)|(content_block|message)_(start|stop)"
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_ARGUMENTS_EVENT = "response.function_call_arguments.delta"
_STREAM_MODES = ("updates", "values", "messages")
_EVENT_KEYS = ("type", "event")
_SOURCE_KEYS = ("name", "run_id")  # LangChain's events from different runs are interleaved
_MAIN_CHANNEL: tuple[object, ...] = ()

_SSE_START = re.compile(r"(?:(?:event|id|retry)?:.*\r?\n\s*+)*+data:")
_SSE_FIELD = re.compile(r"(data|event|id|retry|): ?")
# A line of JSON and the start of another, each perhaps after a code such as `0:`.
_NDJSON_START = re.compile(r'(?:\w:)?[{"\[][^\n]*[}"\]]\r?\n\s*+(?:\w:[{"\[]|\{)')
_SSE_KEYS = {"data", "event", "id", "retry", "comment"}
_OBJECT_START = re.compile(r"""\[?\{\s*["']""")
_FRAME_CODE = re.compile(r"\w:")  # Vercel's data streams, where 0 is text
_UNSPOKEN_CODES = ("a:", "g:")  # a tool's result, and reasoning
_CHUNK_KEYS = {
    *_EVENT_KEYS,
    "token",
    "delta",
    "chunk",
    "choices",
    "candidates",
    "done",
    "role",
    "message",
}
_CHUNKS_START = re.compile(r"""(?:\[\s*+)?\{.{0,400}?["'](?:choices|candidates|token)["']""", re.S)
_LINE = re.compile(r"([^\r\n]*)(?:\r\n|[\r\n]|\Z)")
_BARE_WORD = re.compile(r"[!-~’]+")
_FRAMES_TO_TELL = 5
_SENTENCE_END = (".", "!", "?")


class StreamedAnswer:
    """A stream's text so far.

    Each kind of event is a channel, whose tokens are joined. The channels become paragraphs, so
    that a status message can neither split a sentence nor stand in for the answer.
    """

    def __init__(self, inputs: InputTexts | None, *, tool_calls: bool = True) -> None:
        self.is_unreadable = True  # until a chunk has text, even an empty one
        self._inputs = inputs or InputTexts()
        self._reads_tool_calls = tool_calls
        self._channels: dict[tuple[object, ...], list[str]] = defaultdict(list)
        self._arguments: list[object] = []
        self._state_texts: set[str] = set()
        self._unreadable_types: dict[str, None] = {}
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._length = 0

    @property
    def text(self) -> str | None:
        """The words so far. If some chunks could not be read, a marker for them follows."""
        texts = ["".join(pieces) for pieces in self.paragraphs()]
        markers = map(unreadable_marker, self._unreadable_types) if texts else ()
        return "\n\n".join([*texts, *markers]) or None

    def paragraphs(self) -> list[Sequence[str]]:
        """Each channel's pieces, without the channels that only repeat another."""
        channels: list[Sequence[str]] = [
            pieces if key == _MAIN_CHANNEL else _spaced(pieces)
            for key, pieces in self._channels.items()
        ]
        if fragments := [item for item in self._arguments if isinstance(item, str)]:
            is_located = isinstance(fragments[0], LocatedText)
            whole = LocatedText.joined(fragments) if is_located else "".join(fragments)
            channels += [[text] for text in self._own_arguments(whole)]
        whole_calls = (item for item in self._arguments if not isinstance(item, str))
        channels += [[text] for item in whole_calls for text in self._own_arguments(item)]
        unique = {"".join(pieces).strip(): pieces for pieces in reversed(channels)}
        return [pieces for text, pieces in reversed(unique.items()) if text]

    def add(self, chunk: object, event: str | None = None) -> None:
        """Add one chunk. `event` is its name in a stream of server-sent events."""
        if self._length > MAX_WRAPPED_CHARACTERS:  # too long to judge already
            return
        if isinstance(chunk, str):
            self._append((event,) if event else _MAIN_CHANNEL, chunk)
        elif isinstance(chunk, bytes | bytearray):
            self._add_bytes(chunk)
        elif (token := _plain_token(chunk)) is not None:
            self._append(_MAIN_CHANNEL, token)
        elif (data := _sse_data(chunk)) is not None:
            name = field_of(chunk, "event")
            if not self.add_frame(LocatedText.whole(data), name if isinstance(name, str) else None):
                self._unreadable_types["frame"] = None
        elif (chunk := self._unwrapped(chunk)) is None:
            return
        elif states := _states(chunk):
            for state in states:
                self._add_state(state)
        else:
            self._add_event(chunk, event)

    def add_frame(self, data: LocatedText, event: str | None) -> bool:
        """Add the data of one SSE or NDJSON frame. Returns False if it is broken JSON."""
        if data.strip() == "[DONE]" or is_bookkeeping(event or ""):
            return True
        trimmed = data.trimmed()
        parsed = parse_literal(trimmed) if data.startswith(("{", "[", '"')) else None
        if parsed and not parsed.is_cut_off:
            self.add(parsed.value, event or "data")
        elif _OBJECT_START.match(trimmed):
            return False
        else:
            self.add(data, event or "data")
        return True

    def add_result(self, value: object) -> None:
        """Add what a generator returned: a paragraph of its own, and not one more token."""
        self._add_state(value)

    def add_unreadable(self, chunk: object) -> None:
        self._unreadable_types[type(chunk).__name__] = None

    def _add_bytes(self, chunk: bytes | bytearray) -> None:
        try:
            self._append(_MAIN_CHANNEL, self._decoder.decode(chunk))  # it keeps half a character
        except UnicodeDecodeError:
            self._decoder.reset()
            self._unreadable_types["bytes"] = None

    def _unwrapped(self, chunk: object) -> object:
        if isinstance(chunk, tuple) and len(chunk) == 2:
            if isinstance(chunk[0], str) and chunk[0] in _STREAM_MODES:
                return self._unwrapped(chunk[1])
            if read_message(chunk[0]):  # with LangGraph's metadata
                return chunk[0]
        kind, delta = field_of(chunk, "type"), field_of(chunk, "delta")
        if kind == _ARGUMENTS_EVENT or field_of(delta, "type") == "input_json_delta":
            self._add_arguments([field_of(delta, "partial_json") or delta])
            return None
        if block := field_of(chunk, "contentBlockDelta"):  # Bedrock's
            self._add_arguments(tool_arguments(delta := field_of(block, "delta")))
            return {"text": field_of(delta, "text")}
        if isinstance(kind, str) and _DELTA_EVENT.fullmatch(kind):
            return {"text": delta} if isinstance(delta, str) else delta
        if kind in _LAST_EVENTS:  # it has the whole reply, which matters if no delta came
            return None if self._length or self._arguments else field_of(chunk, "response")
        return None if isinstance(kind, str) and _REPEATING_EVENT.fullmatch(kind) else chunk

    def _add_event(self, chunk: object, event: str | None) -> None:
        names = [field_of(chunk, key) for key in (*_EVENT_KEYS, *_SOURCE_KEYS)]
        kind = next((name for name in (*names[:2], event) if isinstance(name, str)), "")
        if is_bookkeeping(kind):
            return
        self._add_arguments(tool_arguments(chunk))
        found = texts_in(chunk, self._inputs, tool_calls=False, is_chunk=True)
        is_opened = state_of(chunk) is not None or isinstance(chunk, list | tuple | int | float)
        if not found and (not is_opened or unopened_in(chunk)):
            self.add_unreadable(chunk)
        source = tuple(name for name in names[2:] if isinstance(name, str)) if kind else ()
        choices = field_of(chunk, "choices")
        choice = field_of(choices[0], "index") if isinstance(choices, list) and choices else None
        seen = set()
        for item in found:
            is_own = item.origin not in (TextOrigin.CONTEXT, TextOrigin.RECEIPT, TextOrigin.TOOL)
            is_name = kind and len(item.path) == 1 and item.path[0] in (*_EVENT_KEYS, *_SOURCE_KEYS)
            if not is_own or is_name or item.text in seen:
                continue
            seen.add(item.text)
            is_plain = not item.path or (item.is_answer and not kind and len(item.path) == 1)
            # The chunks of several choices are interleaved too.
            channel = (
                _MAIN_CHANNEL if is_plain and not choice else (kind, choice, *source, *item.path)
            )
            pieces = self._channels[channel]
            if channel and len(pieces) == 1 and _continues(item.text, pieces[0]):
                pieces.clear()  # each event has all the text so far
            self._append(channel, *(item.pieces or [""]))

    def _add_state(self, state: object) -> None:
        found = texts_in(state, self._inputs, tool_calls=self._reads_tool_calls)
        for item in self._inputs.new_among(found):
            if item.origin is not TextOrigin.TOOL and item.text not in self._state_texts:
                self._state_texts.add(item.text)
                self._append(("state", len(self._state_texts)), *(item.pieces or [""]))

    def _add_arguments(self, arguments: Sequence[object]) -> None:
        if self._reads_tool_calls:
            self._arguments += arguments

    def _own_arguments(self, arguments: object) -> Iterator[str]:
        return (text for text in argument_texts(arguments) if not self._inputs.includes(text))

    def _append(self, channel: tuple[object, ...], *pieces: str) -> None:
        self.is_unreadable = False
        self._channels[channel] += filter(None, pieces)
        self._length += sum(map(len, pieces))


class Frames(NamedTuple):
    texts: list[LocatedText]
    unreadable: list[LocatedText]


def read_frames(text: LocatedText, inputs: InputTexts | None = None) -> Frames | None:
    """The words in a stream of SSE or NDJSON frames, or None if `text` is not one."""
    stream = StreamedAnswer(inputs)
    frames: list[tuple[str | None, LocatedText]] = []
    if _SSE_START.match(text):
        frames += _sse_frames(text)
    elif _NDJSON_START.match(text):
        frames += _ndjson_frames(text)
        if not frames or _are_records([data for _, data in frames[:_FRAMES_TO_TELL]]):
            return None
    elif chunks := _listed_chunks(text):
        for chunk in chunks:
            stream.add(chunk)
    else:
        return None
    unreadable = [data.trimmed() for event, data in frames if not stream.add_frame(data, event)]
    return Frames([LocatedText.joined(pieces) for pieces in stream.paragraphs()], unreadable)


def _plain_token(chunk: object) -> str | None:
    """The text of a Chat Completions chunk that has nothing else, which most chunks are."""
    match chunk:
        case {"choices": [{"index": 0, "delta": {"content": str(token), **others}}]}:
            return None if any(others.values()) else token
    return None


def _are_records(lines: list[LocatedText]) -> bool:
    """True for JSON Lines of whole sentences, which a model wrote and no server streamed."""
    records = [parsed.value for line in lines if (parsed := parse_literal(line.trimmed()))]
    if not all(isinstance(item, Mapping) and _CHUNK_KEYS.isdisjoint(item) for item in records):
        return False
    texts = (text for item in records for text in item.values() if isinstance(text, str))
    return any(
        text[:1].isupper() and text.endswith(_SENTENCE_END) and " " in text for text in texts
    )


def _listed_chunks(text: LocatedText) -> list[object]:
    """A stream's chunks in one JSON array, as Gemini sends them, or back to back."""
    if not (_CHUNKS_START.match(text) and (text.startswith("[") or "}{" in text)):
        return []
    values, position = [], 0
    while position < len(text):
        parsed = parse_literal_at(text, position)
        if not parsed.is_valid or parsed.is_cut_off:
            return []
        values += parsed.value if isinstance(parsed.value, list) else [parsed.value]
        position = parsed.end
    return values if len(values) > 1 and all(map(_is_chunk, values)) else []


def _is_chunk(value: object) -> bool:
    if not isinstance(value, Mapping):
        return False
    options = value.get("choices") or value.get("candidates")
    first = options[0] if isinstance(options, list) and options else None
    is_vendors = has_field(first, "delta") or read_message(field_of(first, "content"))
    return bool(is_vendors) or options == [] or ("token" in value and value.keys() <= _CHUNK_KEYS)


def _sse_data(chunk: object) -> str | None:
    """The text in a server-sent event as FastAPI and sse-starlette take it: an object or a dict."""
    is_event = type(chunk).__name__.endswith("ServerSentEvent")
    if not (is_event or (isinstance(chunk, Mapping) and chunk.keys() <= _SSE_KEYS)):
        return None
    data = field_of(chunk, "raw_data") or field_of(chunk, "data")
    return data if isinstance(data, str) else None


def _sse_frames(text: LocatedText) -> Iterator[tuple[str | None, LocatedText]]:
    event: str | None = None
    lines: list[str] = []
    for line in _LINE.finditer(text):
        field = _SSE_FIELD.match(line[1])
        value = text.part(line.start() + (field.end() if field else 0), line.end(1))
        # Some servers end no frame with a blank line, and then each line is a frame of its own.
        is_whole = lines and lines[0].startswith("{") and lines[-1].endswith("}")
        starts_next = field and (
            value.startswith(("{", "[DONE")) or (field[1] == "event" and event)
        )
        if not line[1] or (is_whole and starts_next):
            yield from [(event, LocatedText.joined(lines))] if lines else ()
            event, lines = None, []
        if field and field[1] != "data" and value.endswith(_SENTENCE_END) and is_sentence(value):
            yield "prose", value  # this only looks like a field
        elif field and field[1] == "event":
            event = value.strip()
        elif line[1] and (not field or field[1] == "data"):  # a token's own line break has no field
            lines += ["\n", value] if lines or not field else [value]
    if lines:
        yield event, LocatedText.joined(lines)


def _ndjson_frames(text: LocatedText) -> Iterator[tuple[str | None, LocatedText]]:
    for line in _LINE.finditer(text):
        if code := _FRAME_CODE.match(line[1]):
            if code[0] not in _UNSPOKEN_CODES:
                yield code[0], text.part(line.start() + code.end(), line.end(1))
        elif line[1].strip():
            yield None, text.part(*line.span(1))


def _continues(text: str, earlier: str) -> bool:
    return len(text) > len(earlier) and text.startswith(earlier)


def _spaced(pieces: Sequence[str]) -> Sequence[str]:
    """Restore the spaces that a server left out between whole words or whole sentences."""
    are_words = len(pieces) > 3 and all(map(_BARE_WORD.fullmatch, pieces))
    # Digits and single letters, as in "8", "5", ",", "000", are a model's tokens and not words.
    are_words = are_words and 2 * sum(it[:2].isalpha() and len(it) > 1 for it in pieces) > len(
        pieces
    )
    spaced = list(pieces[:1])
    for before, piece in pairwise(pieces):
        ends_sentence = before.endswith(_SENTENCE_END) and piece[0].isupper() and " " in before
        spaced += [" ", piece] if are_words or ends_sentence else [piece]
    return spaced


def _states(chunk: object) -> list[object]:
    """The state in a graph's `"values"` chunk, or each node's update in an `"updates"` one."""
    if not isinstance(chunk, Mapping):
        return []
    if "messages" in chunk:
        return [chunk]
    updates = [item for key, item in chunk.items() if item is not None and key != "__metadata__"]
    if any(read_message(item) or state_of(item) is None for item in updates):
        return []
    # A node may be called `answer`, but so may the key of a piece, as in {"answer": {"text": ..}}.
    is_piece = any(
        key in (*TEXT_KEYS, "token", "chunk", "data")
        and any(field_of(item, name) for name in ("text", "content", "token"))
        for key, item in chunk.items()
    )
    return [] if is_piece else updates
