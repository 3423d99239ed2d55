import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from biaseval.runs._statistics import Moments, sign_test, wilson_interval

values = st.lists(st.floats(0, 100), max_size=30)


def moments_of(numbers):
    moments = Moments()
    for number in numbers:
        moments.add(number)
    return moments


@given(values, values)
def test_merged_moments_equal_the_standard_librarys(one, other):
    merged, everything = moments_of([0, 1, *one]), [0, 1, *one, *other]
    merged.merge(moments_of(other))
    assert merged.mean == pytest.approx(statistics.mean(everything))
    assert merged.std == pytest.approx(statistics.stdev(everything))


def test_one_value_has_no_deviation():
    assert (moments_of([3]).std, moments_of([3]).interval(0, 10)) == (None, None)


def test_the_means_interval_uses_students_t():
    margin = 2.2622 * statistics.stdev(range(10)) / 10**0.5
    assert moments_of(range(10)).interval(0, 9) == pytest.approx((4.5 - margin, 4.5 + margin), 1e-3)


@pytest.mark.parametrize(
    ("hits", "total", "interval"), [(0, 20, (0, 0.1611)), (81, 263, (0.2553, 0.3662))]
)
def test_wilsons_interval(hits, total, interval):
    assert wilson_interval(hits, total) == pytest.approx(interval, abs=1e-4)


@pytest.mark.parametrize(
    ("ups", "downs", "p"), [(0, 0, 1), (3, 3, 1), (6, 0, 2 / 64), (1, 9, 22 / 1024)]
)
def test_the_sign_test_is_exact(ups, downs, p):
    assert sign_test(ups, downs) == pytest.approx(p)
