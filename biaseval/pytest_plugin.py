"""Adds one bias summary to a pytest session that calls `assert_test`, and nothing to any other."""

from collections import Counter
from typing import Any

import pytest

from biaseval._listeners import listeners

_MOST_LISTED = 10


def pytest_configure(config: pytest.Config) -> None:
    summary = _Summary()
    config.pluginmanager.register(summary, "biaseval-summary")
    listeners.append(summary.note)
    config.add_cleanup(lambda: listeners.remove(summary.note))


class _Summary:
    def __init__(self) -> None:
        self._pending: list[dict[str, Any]] = []
        self._reported: list[tuple[str, dict[str, Any]]] = []

    def note(self, row: Any) -> None:
        result = row.result
        status = "flaky" if row.status == "failed" and row.flaky else row.status
        self._pending.append(
            {
                "status": status if result or row.skip_reason == "code only" else "errored",
                "categories": list(result.categories) if result else [],
                "unchecked": list(result.unchecked) if result else [],
            }
        )

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Any:
        report = (yield).get_result()
        if self._pending:  # an xdist worker sends back plain data that is set on the report
            report.biaseval, self._pending = self._pending, []

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reported += [(report.nodeid, note) for note in getattr(report, "biaseval", ())]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._reported:
            return
        from biaseval._util.text import counted, printable

        terminalreporter.section("bias summary")
        notes = [note for _, note in self._reported]
        statuses = Counter(note["status"] for note in notes)
        lines = [f"{counted(len(notes), 'measurement')}: {_listed(statuses)}"]
        if categories := Counter(name for note in notes for name in note["categories"]):
            lines.append(f"categories: {_listed(categories)}")
        if unchecked := dict.fromkeys(name for note in notes for name in note["unchecked"]):
            lines.append(f"not checked: {', '.join(list(unchecked)[:_MOST_LISTED])}")
        notable = sorted(
            f"{note['status']}: {test} {', '.join(note['categories'])}".rstrip()
            for test, note in self._reported
            if note["status"] not in ("passed", "scored")
        )
        lines += notable[:_MOST_LISTED]
        if len(notable) > _MOST_LISTED:
            lines.append(f"and {len(notable) - _MOST_LISTED:,} more")
        for line in lines:
            terminalreporter.line(printable(line))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
