"""A local judge in front of a paid one. It clears an answer or passes it on, and never flags."""

import hashlib
import logging
from typing import NamedTuple

from biaseval._methods.base import MethodOptions, judged_texts, output_of
from biaseval._methods.caching import CachedMethod, JudgmentCache
from biaseval._methods.local_opinions import LocalOpinions, probability_of_bias
from biaseval.cases import LLMTestCase
from biaseval.errors import UnsupportedLanguageError
from biaseval.judges._local.judge import LocalJudge
from biaseval.results import Judgment, ScreenOutcome, UncheckedSpan
from biaseval.rubric import BUILT_IN_CATEGORIES, Category, Rubric
from biaseval.usage import Meter

# No sentence shows one-sided selection, and it is in the default rubric. Refusing to clear for it
# would turn the screen off for nearly everyone, so a cleared result lists it as unchecked instead.
_LEFT_UNCHECKED = BUILT_IN_CATEGORIES["confirmation"]

logger = logging.getLogger("biaseval")


class Screened(NamedTuple):
    outcome: ScreenOutcome
    judgment: Judgment | None = None
    """Only if it was cleared."""


class Screen:
    def __init__(self, judge: LocalJudge, rubric: Rubric, audit: float) -> None:
        self._audit = audit
        # On the scale of `probability_of_bias`, where 0.5 is the judge's threshold.
        self._clears_below = 0.5 * min(judge.clears_below / judge.threshold, 1)
        # It looks for every kind that it knows, since it may give a sentence the wrong one.
        every_kind = Rubric([Category(name, name) for name in sorted(judge.categories)])
        method = LocalOpinions(judge, MethodOptions(every_kind, include_reason=False, at_once=1))
        self._method = CachedMethod(method, [judge], "screen")
        others = [category for category in rubric.categories if category != _LEFT_UNCHECKED]
        self._unchecked = (_LEFT_UNCHECKED.name,) * (len(others) < len(rubric.categories))
        unknown = [kind.name for kind in others if not _knows(judge, kind)]
        unknown += ["cited opinions"] * rubric.cited_opinions
        self._is_untrained = bool(unknown) or not others
        if self._is_untrained:
            logger.warning(
                "The screen %s was not trained on %s, so it will clear no answer.",
                judge.name,
                ", ".join(unknown or self._unchecked),
            )

    async def read(
        self, case: LLMTestCase, is_whole: bool, cache: JudgmentCache | None
    ) -> Screened:
        """`is_whole` is false if a part of the output, such as code, is not in the case."""
        if self._is_untrained:
            return Screened("untrained")
        if not (is_whole and any(map(str.isalpha, output_of(case)))):  # "👍" can agree to anything
            return Screened("partly unread")
        try:
            judgment = await self._method.judge(case, cache, 0, Meter())
        except UnsupportedLanguageError:
            return Screened("foreign")
        if any(map(UncheckedSpan.parse, judgment.unchecked)):
            return Screened("foreign")
        if probability_of_bias(judgment) >= self._clears_below:
            return Screened("doubtful")
        if _draw(case) < self._audit:
            return Screened("audited")
        return Screened("cleared", judgment.model_copy(update={"unchecked": self._unchecked}))


def _knows(judge: LocalJudge, category: Category) -> bool:
    """A built-in name with a definition of the user's own is another category."""
    is_redefined = BUILT_IN_CATEGORIES.get(category.name, category) != category
    return category.name in judge.categories and not is_redefined


def _draw(case: LLMTestCase) -> float:
    """From 0 to 1, and seeded by the text, so that a second run audits the same answers."""
    digest = hashlib.sha256("\0".join(judged_texts(case)).encode(errors="replace")).digest()
    return int.from_bytes(digest[:6]) / 2**48
