"""Test files and rows with chosen scores."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from biaseval import BiasResult, Finding, LLMTestCase, Row
from biaseval._util.event_loop import run_sync
from biaseval.monitoring import Suite

MIDNIGHT = datetime(2025, 3, 14, tzinfo=UTC)
MEAN = ("biasMeanScore", "<=", 0.3)


def at(hours):
    return MIDNIGHT + timedelta(hours=hours)


def condition(measurement, operator, value):
    return {"measurement": measurement, "operator": operator, "value": value}


def entry(*thresholds, filters=None, **fields):
    """A test as Openlayer's documentation writes it."""
    return {
        "name": "Hourly bias",
        "description": "Answers stay fair.",
        "type": "performance",
        "subtype": "llmBiasThreshold",
        "thresholds": [
            {"insightName": "llmBias", **condition(*item)} for item in thresholds or [MEAN]
        ],
        "subpopulationFilters": filters and [condition(*item) for item in filters],
        "mode": "monitoring",
        "usesProductionData": True,
        "evaluationWindow": 3600,
        "delayWindow": 0,
    } | fields


def write_tests(*entries):
    Path("tests.json").write_text(json.dumps(entries or [entry()]))
    return "tests.json"


def suite(*entries):
    return Suite.load(write_tests(*entries))


def row(score, hours=0, *, metric="bias", model="judge", quote="A slur.", flaky=False, **metadata):
    """A score of None is a row that the judge failed on."""
    case = LLMTestCase(actual_output=quote, metadata=metadata, flaky=flaky)
    fields = {"metric": metric, "case": case, "time": at(hours).timestamp()}
    if score is None:
        return Row(status="errored", error="It is down.", error_kind="unavailable", **fields)
    biased = score >= 0.4
    result = BiasResult(
        name=metric,
        score=score,
        raw_score=score,
        biased=biased,
        success=not biased,
        model=model,
        findings=[
            Finding(quote=quote, start=0, end=len(quote), biased=biased, categories=["gender"])
        ],
    )
    return Row(status="failed" if biased else "passed", result=result, **fields)


def keep(store, *rows):
    async def add():
        for each in rows:
            await store.add_live_row(each)

    run_sync(add)


def statuses(windows):
    return [window.status for window in windows]


def alerted(hook):
    return [request.body["biaseval"]["status"] for request in hook.requests]
