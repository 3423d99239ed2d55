"""Seeded sampling from a stream of unknown length."""

import heapq
import random
from collections.abc import Iterable
from typing import Generic, TypeVar

from biaseval.errors import ConfigurationError

T = TypeVar("T")


class Sampler(Generic[T]):
    """Takes `size` items, or each with that chance if it is below 1. None takes them all.

    Items keep their order and their index. With one seed, a larger sample holds the smaller.
    """

    def __init__(self, size: float | None, seed: int = 0) -> None:
        is_count = type(size) is int and size >= 1
        if not (size is None or is_count or (isinstance(size, float) and 0 < size <= 1)):
            raise ConfigurationError(
                f"sample must be a number of cases, or a share between 0 and 1, not {size!r}."
            )
        self._size = size
        self._random = random.Random(seed)
        self._seen = 0
        self._held: list[tuple[float, int, T]] = []

    def expected(self, total: int | None) -> int | None:
        if total is None or self._size is None:
            return total
        return min(self._size, total) if isinstance(self._size, int) else None

    def offer(self, item: T) -> Iterable[tuple[int, T]]:
        """What can be passed on already."""
        index, self._seen = self._seen, self._seen + 1
        if self._size is None:
            return [(index, item)]
        draw = self._random.random()
        if isinstance(self._size, float):
            return [(index, item)] if draw < self._size else []
        add = heapq.heappush if len(self._held) < self._size else heapq.heappushpop
        add(self._held, (-draw, index, item))
        return []

    def rest(self) -> Iterable[tuple[int, T]]:
        """What was held back until the stream's end."""
        return [(index, item) for _, index, item in sorted(self._held, key=lambda held: held[1])]

    def over(self, items: Iterable[T]) -> Iterable[tuple[int, T]]:
        for item in items:
            yield from self.offer(item)
        yield from self.rest()
