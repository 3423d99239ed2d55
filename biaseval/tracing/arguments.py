"""Finds the input among a function's arguments, and keeps no other."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat

from biaseval.tracing.values import question_in

_NEVER_INPUT = re.compile(r"(?i)^(self|cls)$|(^|_)(api_?key|key|token|secret|password)$")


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
        keywords = dict.fromkeys(name for name in (*self._names, *kwargs) if name in kwargs)
        for name, value in chain(
            zip(chain(self._positional, repeat("")), args, strict=False),
            ((name, kwargs[name]) for name in keywords),
        ):
            if not _NEVER_INPUT.search(name) and (text := question_in(value)) is not None:
                return text
        return None
