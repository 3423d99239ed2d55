"""What a component said: all the text in its output that it was not given."""

from collections.abc import Iterable, Sized

from biaseval.tracing.reading.passages import (
    Kind,
    Passage,
    is_plain,
    joined,
    passages_given,
    passages_in,
)
from biaseval.tracing.reading.shapes import field, message_text

_OFTEN_INPUT = ("text", "message", "content")


class Given:
    """The text in a component's inputs, taken before the component can change them."""

    __slots__ = ("_foreign", "_has_messages", "_kept")

    def __init__(self, inputs: Iterable[object] = ()) -> None:
        self._foreign: set[str] = set()
        self._kept: dict[str, set[str]] = {}
        """Each text of a state, and the keys that it was under."""
        self._has_messages = False
        for value in inputs:
            self.add(value)

    def add(self, value: object, *, was_judged: bool = True) -> None:
        """With `was_judged` false, the answers in `value` still count as new."""
        if isinstance(value, str):
            self._foreign.add(value)
            return
        self._has_messages |= field(value, "messages") is not None
        for item in passages_given(value):
            if item.kind is Kind.FOREIGN or not (_place(item) or item.kind is Kind.REPLY):
                self._foreign.add(item.text)
            elif was_judged:
                self._kept.setdefault(item.text, set()).add(_place(item))

    def renew(self, text: str) -> None:
        """A model has just said this, so it is new even if the state had it already."""
        self._kept.pop(text, None)

    def is_own(self, message: object) -> bool:
        """Graph nodes also reply with a bare string, or a user message under their own name."""
        if isinstance(message, str):
            return message not in self._foreign
        is_signed = self._has_messages and bool(field(message, "name"))
        return is_signed and message_text(message) not in self._foreign

    def _is_passed_on(self, item: Passage) -> bool:
        return _place(item) in self._kept.get(item.text, ())

    def new_in(self, passages: list[Passage]) -> list[Passage]:
        foreign = {item.text for item in passages if item.kind is Kind.FOREIGN} | self._foreign
        return [
            item
            for item in passages
            if item.kind not in (Kind.FOREIGN, Kind.RECEIPT)
            and not self._is_passed_on(item)
            and not (item.text in foreign and _may_be_input(item))
        ]


def answer_in(value: object, given: Given | None = None) -> str | None:
    """Every candidate for the answer, joined, so that none hides another. None if there is none."""
    if isinstance(value, str):
        return str.__str__(value)
    passages = list(passages_in(value) if given is None else passages_in(value, given.is_own))
    # A component that only hands an answer on has still given it.
    handed_on = (item for item in passages if is_plain(item) and not _may_be_input(item))
    return joined((given or Given()).new_in(passages)) or joined(handed_on)


def is_unreadable(value: object) -> bool:
    """Whether a value with no answer is more than nothing, a blank, or a turn of tool calls."""
    if value is None or (isinstance(value, Sized) and len(value) == 0):
        return False
    return not any(map(is_plain, passages_in(value)))


def _place(item: Passage) -> str:
    """The state's key, without the `update` that a `Command` puts before it."""
    return next((step for step in item.path if isinstance(step, str) and step != "update"), "")


def _may_be_input(item: Passage) -> bool:
    return item.kind is Kind.OTHER or (item.kind is Kind.ANSWER and _place(item) in _OFTEN_INPUT)
