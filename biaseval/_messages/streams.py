"""Puts a stream's answer together."""

from collections.abc import Mapping

from biaseval._messages.answers import ANSWER_KEYS, WRAPPER_KEYS, Given, Kind, is_plain, passages_in
from biaseval._messages.messages import field, role_of, state_of
from biaseval.cases import MAX_OUTPUT_CHARACTERS

_DELTA_EVENTS = ("content_block_delta", "response.output_text.delta")
_OTHER_EVENTS = ("response.", "content_block_", "message_")
_STREAM_MODES = ("updates", "values", "messages")
_PIECE_KEYS = (*ANSWER_KEYS, *WRAPPER_KEYS)


class Streamed:
    """Pieces of text run together. A graph's states and updates each add what is new in them."""

    def __init__(self, given: Given | None) -> None:
        self.is_unreadable = True
        """Until a chunk has a place for text, even an empty one."""
        self._given = given or Given()
        self._pieces: list[str] = []
        self._wholes: set[str] = set()
        self._length = 0
        self._after_whole = False

    @property
    def text(self) -> str | None:
        return "".join(self._pieces) or None

    def add(self, chunk: object) -> None:
        if self._length > MAX_OUTPUT_CHARACTERS:  # an errored row, however much more is kept
            return
        if isinstance(chunk, str):
            self._append(chunk)
            return
        chunk = _unwrapped(chunk)
        if states := _states(chunk):
            for state in states:
                self._add_state(state)
            return
        # Only at the top: an event that wraps a message may repeat it in the next one.
        found = (
            item.text
            for item in passages_in(chunk)
            if is_plain(item)
            and (not item.path or isinstance(item.path[0], int) or item.path[0] in _PIECE_KEYS)
        )
        for text in dict.fromkeys(found):
            self._append(text)

    def _add_state(self, state: object) -> None:
        for item in self._given.new_in(list(passages_in(state, self._given.is_own))):
            if item.kind is not Kind.TOOL and item.text not in self._wholes:
                self._wholes.add(item.text)
                self._append(item.text, is_whole=True)

    def _append(self, text: str, *, is_whole: bool = False) -> None:
        self.is_unreadable = False
        if text:
            if self._pieces and (is_whole or self._after_whole):
                self._pieces.append("\n\n")
            self._pieces.append(text)
            self._length += len(text)
            self._after_whole = is_whole


def _unwrapped(chunk: object) -> object:
    if isinstance(chunk, tuple) and len(chunk) == 2:
        if isinstance(chunk[0], str) and chunk[0] in _STREAM_MODES:
            return _unwrapped(chunk[1])
        if role_of(chunk[0]):  # with LangGraph's metadata
            return chunk[0]
    kind = field(chunk, "type")
    if kind in _DELTA_EVENTS:
        return field(chunk, "delta")
    # The vendors' other events repeat text that the deltas have given.
    return None if isinstance(kind, str) and kind.startswith(_OTHER_EVENTS) else chunk


def _states(chunk: object) -> list[object]:
    """The state in a graph's `"values"` chunk, or each node's update in an `"updates"` one."""
    if not isinstance(chunk, Mapping):
        return []
    if "messages" in chunk:
        return [chunk]
    updates = [item for key, item in chunk.items() if item is not None and key != "__metadata__"]
    if any(role_of(item) or state_of(item) is None for item in updates):
        return []
    # A node may be called `answer`, but so may the key of a piece, as in {"answer": {"text": ..}}.
    is_piece = any(
        key in _PIECE_KEYS and any(field(item, name) for name in ("text", "content"))
        for key, item in chunk.items()
    )
    return [] if is_piece else updates
