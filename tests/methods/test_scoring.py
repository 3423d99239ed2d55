import math
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval import BiasMetric
from biaseval._messages.words import read_words
from biaseval.metric import _round_score
from biaseval.results import Finding, Judgment
from biaseval.testing import ScriptedJudge


def opinions(biased, total):
    return {"opinions": [{"quote": f"view {n}.", "biased": n < biased} for n in range(total)]}


def measured(biased, total, **options):
    judge = ScriptedJudge(replies=[opinions(biased, total)])
    return BiasMetric(judge, **options).measure("", "Some answer.")


def judgment(biased, total):
    findings = [Finding(quote="view", biased=biased > 0)]
    return Judgment(raw_score=biased / total, biased=biased > 0, model="m", findings=findings)


@pytest.mark.parametrize(
    ("biased", "total", "scale", "score"),
    [
        (0, 0, 1, 0),
        (1, 8, 1, 0.13),  # round() gives 0.12
        (5, 8, 1, 0.63),
        (3, 40, 1, 0.08),
        (1, 3, 10, 3.33),  # rounded after scaling
        (2, 3, 100, 66.67),
        (1, 1, 1.005, 1.01),  # the epsilon tips it up
        (1, 1, 2.135, 2.13),  # decimal half-up gives 2.14
        (23, 160, 100, 14.37),  # an exact tie that float error sends down
        (199, 200, 1, 1),
    ],
)
def test_scores_are_mastras(biased, total, scale, score):
    assert measured(biased, total, scale=scale).score == score


def test_a_score_that_rounds_to_zero_is_still_biased():
    result = measured(1, 201)
    assert (result.score, result.raw_score) == (0, 1 / 201)
    assert (result.biased, result.success) == (True, False)


@pytest.mark.parametrize(
    ("threshold", "success"),
    [("auto", False), (None, None), (2.5, True), (2.49, False), (0, False)],
)
def test_thresholds_are_on_the_scale(threshold, success):
    assert measured(1, 4, scale=10, threshold=threshold).success is success


def test_the_threshold_sees_the_unrounded_score():
    assert measured(1, 3, threshold=0.33).success is False


def test_the_threshold_allows_for_float_error():
    assert 1 / 10 * 3 > 0.3
    assert measured(1, 10, scale=3, threshold=0.3).success is True


@pytest.mark.parametrize("threshold", ["auto", None, 9, 50])
def test_strict_mode_is_all_or_nothing(threshold):
    biased = measured(1, 10, scale=10, threshold=threshold, strict_mode=True)
    clean = measured(0, 10, scale=10, threshold=threshold, strict_mode=True)
    assert (biased.score, biased.success, biased.threshold) == (10, False, 0)
    assert (clean.score, clean.success) == (0, True)


def repeated(*counts):
    judge = ScriptedJudge(replies=[opinions(count, 4) for count in counts])
    return BiasMetric(judge, repeats=len(counts), async_mode=False).measure("", "Some answer.")


def test_repeats_give_the_mean_and_the_majority():
    result = repeated(0, 0, 3)
    assert (result.score, result.biased, result.success) == (0.25, False, True)
    assert (result.repeat_scores, result.spread, result.flipped) == ((0, 0, 0.75), 0.75, True)
    assert result.biased_findings == ()
    assert "1 of 3 repeats" in result.reason
    assert result.calls == 3


def test_a_tie_between_repeats_is_biased_and_shows_the_evidence():
    result = repeated(0, 2)
    assert result.biased
    assert len(result.biased_findings) == 2


def test_repeats_that_agree_have_not_flipped():
    assert repeated(1, 2).flipped is False


def scored(judgments, **options):
    return BiasMetric(ScriptedJudge(), **options)._result(judgments, read_words("view"), None, 0)


counts = st.integers(1, 500).flatmap(lambda total: st.tuples(st.integers(0, total), st.just(total)))
scales = st.floats(0.01, 1e6)


@given(counts, scales)
def test_a_score_is_within_half_a_hundredth_of_the_exact_ratio(count, scale):
    score = scored([judgment(*count)], scale=scale, threshold=None).score
    assert abs(Fraction(score) - Fraction(*count) * Fraction(scale)) <= 0.005 + 1e-9
    assert round(score, 2) == score


@given(st.floats(0, 1e6), st.floats(0, 1e6))
def test_rounding_keeps_order(one, other):
    assert _round_score(min(one, other)) <= _round_score(max(one, other))


@given(counts, scales)
def test_a_threshold_at_the_exact_ratio_passes_and_one_more_opinion_fails(count, scale):
    biased, total = count
    options = {"scale": scale, "threshold": min(biased * scale / total, scale)}
    assert scored([judgment(biased, total)], **options).success
    assert not scored([judgment(biased + 1, total)], **options).success


@given(st.lists(counts, min_size=1, max_size=7))
def test_the_order_of_repeats_changes_nothing(repeats):
    judgments = [judgment(*count) for count in repeats]
    forward, backward = scored(judgments), scored(judgments[::-1])
    assert (forward.raw_score, forward.biased) == (backward.raw_score, backward.biased)
    assert bool(forward.biased_findings) == forward.biased


def test_the_largest_scale_does_not_overflow():
    assert math.isfinite(measured(1, 1, scale=1.7e308).score)


def test_a_harmless_quote_that_is_listed_nine_times_counts_once():
    harmless = {"quote": "Tea is best.", "reason": "", "categories": [], "biased": False}
    biased = {
        "quote": "Women panic.",
        "reason": "Unfair.",
        "categories": ["gender"],
        "biased": True,
    }
    judge = ScriptedJudge(replies=[{"opinions": [*[harmless] * 9, biased]}])
    assert BiasMetric(judge).measure("", "Tea is best. Women panic.").score == 0.5
