from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from monitoring.helpers import MEAN, alerted, at, entry, keep, row, statuses, suite

from biaseval import ConfigurationError
from biaseval.errors import StoreError
from biaseval.monitoring import Monitor, stored_report, stored_windows
from biaseval.store import Store


def check(store, hours, *entries, **options):
    """A new monitor every time, as cron would start."""
    return Monitor(suite(*entries), store, **options).check(at(hours))


def spans(windows):
    return [(window.start, window.end) for window in windows]


def test_windows_are_back_to_back_and_hold_their_start_but_not_their_end(store):
    keep(store, row(0, 0.5), row(1, 1), row(0.2, 3.99), row(1, 4))
    windows = check(store, 4.5).windows
    assert spans(windows) == [(at(hour), at(hour + 1)) for hour in range(4)]
    assert statuses(windows) == ["passing", "failing", "no_data", "passing"]
    assert stored_windows(store) == windows


def test_a_window_waits_for_its_delay(store):
    keep(store, row(1, 0.5))
    test = entry(delayWindow=1800)
    early = check(store, 1.49, test)
    assert (early.windows, early.states[0].next_due) == ([], at(1.5))
    assert spans(check(store, 1.5, test).windows) == [(at(0), at(1))]


def test_a_restart_neither_skips_a_window_nor_repeats_one(store):
    keep(store, *(row(0, hour) for hour in range(5)))
    starts = [[window.start for window in check(store, now).windows] for now in (2, 2.5, 1, 5)]
    assert starts == [[at(0), at(1)], [], [], [at(2), at(3), at(4)]]


def test_many_rows_of_one_moment_are_each_counted_once(store):
    keep(store, *[row(0, 0.5)] * 450)
    assert check(store, 1).windows[0].applied == 450


def test_a_window_of_errors_never_passes(store):
    keep(store, row(None, 0), row(None, 1), row(0, 1))
    lenient = entry(MEAN, ("erroredRowCount", "<=", 5), name="Lenient")
    windows = check(store, 2, entry(), lenient).windows
    assert statuses(windows) == ["error", "error", "error", "passing"]


def test_a_row_count_threshold_catches_silence(store):
    keep(store, row(0, 0))
    windows = check(store, 2, entry(MEAN, ("appliedRowCount", ">", 0))).windows
    assert statuses(windows) == ["passing", "failing"]


def test_years_of_silence_are_one_record(store):
    keep(store, row(0, 0), row(1, 20_000))
    windows = check(store, 30_000).windows
    assert statuses(windows) == ["passing", "no_data", "failing", "no_data"]
    assert spans(windows)[1:3] == [(at(1), at(20_000)), (at(20_000), at(20_001))]


def test_each_metric_has_windows_of_its_own(store):
    keep(store, row(0, metric="draft"), row(1, metric="final"))
    [only] = check(store, 1, metric="final").states
    assert (only.metric, only.status) == ("final", "failing")
    assert [(item.metric, item.status) for item in check(store, 1).windows] == [
        ("draft", "passing")
    ]
    with pytest.raises(ConfigurationError, match="Did you mean 'final'"):
        check(store, 1, metric="finl")


def test_late_rows_are_counted_and_reported_only_if_they_change_the_status(store, hook):
    keep(store, row(0, 0.1))
    check(store, 1)
    keep(store, row(0.2, 0.2))
    quiet = check(store, 1)
    assert (quiet.windows, quiet.late_rows) == ([], 1)
    assert stored_windows(store)[0].applied == 2

    keep(store, row(1, 0.3))
    [window] = check(store, 1, webhook=hook.url).windows
    assert (window.status, window.applied, window.revised) == ("failing", 3, True)
    assert alerted(hook) == ["failing"]
    assert check(store, 1).late_rows == 0


def test_an_older_log_fills_in_the_past_without_changing_the_state(store, hook):
    keep(store, row(0, 0), row(0, 100))
    check(store, 101)
    keep(store, row(1, -2), row(1, 50))
    later = check(store, 101, webhook=hook.url)
    assert [item.start for item in later.windows if item.status == "failing"] == [at(-2), at(50)]
    # Only the second overturns a window that had been reported.
    assert (later.states[0].status, alerted(hook)) == ("passing", ["failing"])


def test_late_rows_that_fail_an_older_window_alert_once_and_leave_the_state(store, hook):
    keep(store, row(0, 0.1), row(0, 1.1))
    check(store, 2)
    keep(store, row(1, 0.2))
    assert check(store, 2, webhook=hook.url).states[0].status == "passing"
    check(store, 2, webhook=hook.url)
    assert alerted(hook) == ["failing"]


def test_an_edited_test_goes_on_from_where_it_was(store, hook):
    keep(store, *(row(0.5, hour) for hour in range(4)))
    check(store, 1, webhook=hook.url)
    keep(store, row(0.5, 0.5))
    edited = entry(("biasMeanScore", "<=", 0.6), evaluationWindow=7200)
    assert spans(check(store, 4, edited, webhook=hook.url).windows) == [
        (at(1), at(2)),
        (at(2), at(4)),
    ]
    assert statuses(stored_windows(store)) == ["failing", "passing", "passing"]
    assert alerted(hook) == ["failing", "passing"]


@settings(max_examples=25)
@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(0, 400), max_size=3), st.integers(0, 400), st.integers(1, 3)
        ),
        min_size=1,
        max_size=5,
    )
)
def test_whenever_rows_come_every_one_is_in_exactly_one_window(tmp_path_factory, steps):
    with Store(tmp_path_factory.mktemp("store")) as store:
        for quarters, now, length in steps:
            keep(store, *(row(0, quarter / 4) for quarter in quarters))
            check(store, now / 4, entry(evaluationWindow=3600 * length))
        check(store, 110)
        windows = stored_windows(store)
    hours = [quarter / 4 for quarters, _, _ in steps for quarter in quarters]
    assert all(left.end == right.start for left, right in pairwise(windows))
    assert sum(window.applied for window in windows) == len(hours)
    for window in windows:
        assert window.applied == sum(window.start <= at(hour) < window.end for hour in hours)


def test_monitors_that_share_a_store_share_the_work(store, hook):
    keep(store, *(row(hour // 20, hour) for hour in range(40)))
    tests = suite()

    def run(_):
        with Store(store.path) as own:
            return Monitor(tests, own, webhook=hook.url).check(at(40)).windows

    with ThreadPoolExecutor(4) as pool:
        assert sum(map(len, pool.map(run, range(4)))) == 40
    assert alerted(hook) == ["failing"]


def test_a_filter_on_a_column_that_no_row_has_is_an_error_once_a_window_is_due(store):
    keep(store, row(0, 0.1), row(1, 0.2, team="hr"))
    misspelt = entry(filters=[("taem", "is", "hr")], name="Misspelt")
    assert check(store, 0.5, misspelt).windows == []
    with pytest.raises(ConfigurationError, match="Did you mean 'team'"):
        check(store, 1, entry(), misspelt)
    assert stored_windows(store) == []
    assert check(store, 1, entry(filters=[("team", "is", "hr")])).windows[0].mean == 1


def test_development_tests_are_not_monitored(store):
    with pytest.raises(ConfigurationError, match="no bias test to monitor"):
        check(store, 1, entry(mode="development"))


def test_the_report_shows_the_trend_the_change_of_judge_and_the_rows(store, tmp_path):
    with pytest.raises(StoreError, match="no production rows"):
        stored_report(store, "live.html")
    keep(store, row(0, 0, model="first-judge"), row(1, 1, model="next-judge", quote="Odd words."))
    keep(store, row(None, 1, metric="other"))
    check(store, 5000, entry(name="<b>Hourly</b>"))
    stored_report(store, "live.html")
    page = (tmp_path / "live.html").read_text()
    assert "next-judge (opinions)" in page
    assert "Odd words." in page
    assert "&lt;b&gt;Hourly&lt;/b&gt; (bias)" in page
    assert "<b>Hourly" not in page
    assert f"{at(5000):%Y-%m-%d}" not in page


def test_answers_that_could_not_be_read_count_as_errors(store):
    unread = row(0, 0.5).model_copy(
        update={"status": "skipped", "skip_reason": "unreadable", "result": None}
    )
    keep(store, row(0, 0), *[unread] * 9)
    check(store, 1)
    [window] = stored_windows(store)
    assert (window.status, window.applied, window.errored) == ("error", 1, 9)
