"""Finds the input among a function's arguments, and records no other."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, repeat

from biaseval.tracing.reading.names import is_private
from biaseval.tracing.reading.outputs import Given
from biaseval.tracing.reading.questions import question_in


class Parameters:
    def __init__(self, function: Callable[..., object]) -> None:
        try:
            listed = list(inspect.signature(function).parameters.values())
        except (TypeError, ValueError):  # some built-ins have no signature
            listed = []
        self._names = [item.name for item in listed]
        self._positional = [item.name for item in listed if item.kind <= item.POSITIONAL_OR_KEYWORD]

    def input(self, args: Sequence[object], kwargs: Mapping[str, object]) -> str | None:
        """The first text or message in the signature's order, however the caller ordered them."""
        for name, value in self._named(args, kwargs):
            if not is_private(name) and (text := question_in(value)) is not None:
                return text
        return None

    def given(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Given:
        """Kept only to tell what the function said from what it passed on."""
        return Given(value for _, value in self._named(args, kwargs))

    def _named(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Iterator[tuple[str, object]]:
        keywords = dict.fromkeys(name for name in (*self._names, *kwargs) if name in kwargs)
        pairs = chain(
            zip(chain(self._positional, repeat("")), args, strict=False),
            ((name, kwargs[name]) for name in keywords),
        )
        return (pair for pair in pairs if pair[0] not in ("self", "cls"))
