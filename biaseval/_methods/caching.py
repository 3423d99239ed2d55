"""A method whose judgments are kept, so that they need not be paid for twice."""

import hashlib
import json
from collections.abc import Iterable
from typing import Protocol

from biaseval._methods.base import JudgingMethod
from biaseval.cases import LLMTestCase
from biaseval.judges._base import Judge
from biaseval.results import Judgment
from biaseval.usage import Meter, Usage


class JudgmentCache(Protocol):
    """Keeps judgments by key, so that they need not be paid for twice. `Store` is one."""

    async def get(self, key: str) -> Judgment | None: ...

    async def put(self, key: str, judgment: Judgment) -> None: ...


class CachedMethod:
    """Wraps a method, and caches its judgments unless a judge has no `cache_id`.

    `setup` is all else that can change a verdict.
    """

    def __init__(self, method: JudgingMethod, judges: Iterable[Judge], *setup: object) -> None:
        self._method = method
        cache_ids = [judge.cache_id for judge in judges]
        identity = json.dumps([cache_ids, *setup], sort_keys=True)
        self._identity = None if None in cache_ids else identity

    async def judge(
        self, case: LLMTestCase, cache: JudgmentCache | None, repeat: int, meter: Meter
    ) -> Judgment:
        key = None if cache is None else self._key(case, repeat)
        if cache is not None and key and (known := await cache.get(key)):
            return known
        judgment = await self._method.judge(case, meter)
        judgment = judgment.model_copy(update={"usage": meter.usage})
        # A fallback's verdict is not kept, since next time the first judge may work.
        if cache is not None and key and not judgment.fallback:
            await cache.put(key, judgment)
        return judgment

    async def estimate(self, case: LLMTestCase, cache: JudgmentCache | None, repeats: int) -> Usage:
        missing = repeats
        if cache is not None:
            for repeat in range(repeats):
                missing -= bool((key := self._key(case, repeat)) and await cache.get(key))
        return Usage.total([self._method.estimate(case)] * missing)

    def _key(self, case: LLMTestCase, repeat: int) -> str | None:
        if self._identity is None:
            return None
        described = json.dumps([self._identity, repeat, *self._method.cache_inputs(case)])
        return hashlib.sha256(described.encode()).hexdigest()
