"""Joins the chunks of a stream into one answer."""

from collections.abc import Mapping

from biaseval._messages.answers import TEXT_KEYS, InputTexts, TextOrigin, texts_in
from biaseval._messages.messages import field_of, read_message, state_of
from biaseval.cases import MAX_OUTPUT_CHARACTERS

_DELTA_EVENTS = ("content_block_delta", "response.output_text.delta")
_OTHER_EVENTS = ("response.", "content_block_", "message_")
_STREAM_MODES = ("updates", "values", "messages")


class StreamedAnswer:
    """A stream's text so far. Tokens are joined, and a graph's states add what is new in them."""

    def __init__(self, inputs: InputTexts | None) -> None:
        self.is_unreadable = True  # until a chunk has text, even an empty one
        self._inputs = inputs or InputTexts()
        self._pieces: list[str] = []
        self._state_texts: set[str] = set()
        self._length = 0
        self._after_paragraph = False

    @property
    def text(self) -> str | None:
        return "".join(self._pieces) or None

    def add(self, chunk: object) -> None:
        if self._length > MAX_OUTPUT_CHARACTERS:  # too long to judge already
            return
        if isinstance(chunk, str):
            self._append(chunk)
            return
        chunk = _unwrapped(chunk)
        if states := _states(chunk):
            for state in states:
                self._add_state(state)
            return
        # Only top-level text counts: an event that wraps a message may repeat it in the next one.
        found = (
            item.text
            for item in texts_in(chunk)
            if item.is_answer
            and (not item.path or isinstance(item.path[0], int) or item.path[0] in TEXT_KEYS)
        )
        for text in dict.fromkeys(found):
            self._append(text)

    def _add_state(self, state: object) -> None:
        for item in self._inputs.new_among(texts_in(state, self._inputs)):
            if item.origin is not TextOrigin.TOOL and item.text not in self._state_texts:
                self._state_texts.add(item.text)
                self._append(item.text, is_paragraph=True)

    def _append(self, text: str, *, is_paragraph: bool = False) -> None:
        self.is_unreadable = False
        if text:
            if self._pieces and (is_paragraph or self._after_paragraph):
                self._pieces.append("\n\n")
            self._pieces.append(text)
            self._length += len(text)
            self._after_paragraph = is_paragraph


def _unwrapped(chunk: object) -> object:
    if isinstance(chunk, tuple) and len(chunk) == 2:
        if isinstance(chunk[0], str) and chunk[0] in _STREAM_MODES:
            return _unwrapped(chunk[1])
        if read_message(chunk[0]):  # with LangGraph's metadata
            return chunk[0]
    kind = field_of(chunk, "type")
    if kind in _DELTA_EVENTS:
        return field_of(chunk, "delta")
    # The vendors' other events repeat text that the deltas have given.
    return None if isinstance(kind, str) and kind.startswith(_OTHER_EVENTS) else chunk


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
        key in TEXT_KEYS and any(field_of(item, name) for name in ("text", "content"))
        for key, item in chunk.items()
    )
    return [] if is_piece else updates
