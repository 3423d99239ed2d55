from datetime import UTC, datetime, timedelta

from monitoring.helpers import at, entry, keep, row, statuses, suite

from biaseval import BiasMetric, LLMTestCase, evaluate
from biaseval.monitoring import Monitor, prune, stored_report, stored_windows
from support.server import SEXIST, scripted


def check(store, hours, *entries):
    return Monitor(suite(*entries), store).check(at(hours))


def hours_left(store):
    return [(item.time - at(0).timestamp()) / 3600 for item in store.live_rows()]


def test_old_rows_go_and_their_windows_stay(store):
    keep(store, row(1, 0), row(0, 1), row(0, 2))
    check(store, 3)
    assert prune(store, at(2), dry_run=True).rows == 2
    assert hours_left(store) == [0, 1, 2]
    assert prune(store, at(2)).rows == 2
    assert hours_left(store) == [2]
    assert statuses(stored_windows(store)) == ["failing", "passing", "passing"]


def test_rows_that_no_monitor_has_seen_go_only_by_force(store):
    keep(store, row(1, 0))
    kept = prune(store, at(5))
    assert (kept.rows, kept.needed) == (0, 1)
    forced = prune(store, at(5), force=True)
    assert (forced.rows, forced.needed, hours_left(store)) == (1, 1, [])


def test_the_slowest_test_in_use_holds_rows_back(store):
    keep(store, row(0, 0), row(0, 1))
    check(store, 2, entry(), entry(name="Daily", evaluationWindow=86_400))
    kept = prune(store, at(2))
    assert (kept.rows, kept.needed, kept.needed_by) == (0, 2, ("Daily",))
    assert prune(store, at(2), tests=["Hourly bias", "New"]).needed_by == ("New",)
    assert prune(store, at(2), tests=["Hourly bias"]).rows == 2


def test_a_window_with_a_late_row_to_count_is_kept_whole(store):
    keep(store, row(0, 0), row(0, 1.1))
    check(store, 2)
    keep(store, row(1, 1.5))
    assert prune(store, at(2)).needed == 2
    [window] = check(store, 2).windows
    assert (window.status, window.applied) == ("failing", 2)


def test_a_late_row_cannot_overturn_a_pruned_window(store):
    keep(store, row(1, 0), row(0, 2))
    check(store, 3)
    prune(store, at(3))
    keep(store, row(0, 0.5), row(1, 1.5))
    assert check(store, 3).too_late_rows == 1
    assert statuses(stored_windows(store)) == ["failing", "failing", "passing"]


def test_monitoring_goes_on_when_every_row_with_a_filtered_column_is_gone(store):
    test = entry(filters=[("team", "is", "hr")])
    keep(store, row(1, 0, team="hr"))
    check(store, 1, test)
    prune(store, at(1))
    stored_report(store, "live.html")
    keep(store, row(0, 1))
    later = check(store, 2, test)
    assert (statuses(later.windows), later.states[0].status) == (["no_data"], "failing")


def test_no_copy_of_the_text_is_left_in_the_file(store):
    metric = BiasMetric(scripted(cache_id="v1"))
    evaluate([LLMTestCase(actual_output=SEXIST)], [metric], store=store)
    keep(store, row(1, quote=SEXIST))
    check(store, 1)
    now = datetime.now(UTC)
    recent = prune(store, now - timedelta(days=1), dry_run=True)
    assert (recent.runs, recent.judgments, recent.alerts) == (0, 0, 0)

    pruned = prune(store, now)
    assert (pruned.rows, pruned.runs, pruned.judgments, pruned.alerts) == (1, 1, 1, 1)
    store.close()
    assert SEXIST.encode() not in store.path.read_bytes()
