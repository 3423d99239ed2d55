"""A run as one JSON object: what `--json` prints, and what `--baseline` can read back."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python

from biaseval._util.text import decode_config
from biaseval._util.validation import describe_invalid
from biaseval.errors import DatasetError
from biaseval.runs._findings import GroupComparison
from biaseval.runs._rows import Row
from biaseval.runs._run import Gate, Outcome, Run, RunInfo, restored

FORMAT_VERSION = 1


class _Exported(BaseModel):
    run: RunInfo
    rows: list[Row]
    gates: tuple[Gate, ...] = ()
    outcome: Outcome | None = None
    comparisons: tuple[GroupComparison, ...] = ()


def write_json(run: Run, stream: TextIO, extra: Mapping[str, object] | None = None) -> None:
    """Write the rows one at a time, in ASCII, so that no console can garble or act on them."""
    probe = run.info.probe
    head = {
        "format_version": FORMAT_VERSION,
        "summary": run.summary if len(run.summaries) == 1 else None,
        "summaries": run.summaries,
        "passed": run.passed,
        "complete": run.complete,
        "outcome": run.outcome,
        "gates": run.info.gates,
        "run": run.info.model_dump(exclude={"probe": {"comparisons"}}),
        **({"verdict": probe.verdict, "comparisons": probe.comparisons} if probe else {}),
        **(extra or {}),
    }
    stream.write(as_json(head)[:-1] + ', "rows": [')
    for position, row in enumerate(run.rows):
        text = row.to_json()
        stream.write(",\n" if position else "\n")
        stream.write(text if text.isascii() else json.dumps(json.loads(text)))
    stream.write("\n]}\n")


def as_json(value: object) -> str:
    return json.dumps(to_jsonable_python(value, fallback=str, inf_nan_mode="null"))


def read_json(path: str | os.PathLike[str]) -> Run:
    """Read what `write_json` wrote. Raises `DatasetError` if the file is anything else."""
    try:
        fields = json.loads(decode_config(Path(path).read_bytes()))
        if isinstance(fields, dict) and fields.get("format_version", 0) > FORMAT_VERSION:
            raise ValueError("a newer biaseval wrote it. Upgrade to read it.")
        exported = _Exported.model_validate(fields, extra="ignore")
        metrics = {item.name for item in exported.run.metrics} or {""}
        if {row.metric for row in exported.rows} - metrics:
            raise ValueError("a row names a metric that the run does not have.")
    except OSError as error:
        raise DatasetError(f"Can't read {path}: {error.strerror}.") from None
    except (ValueError, TypeError, RecursionError) as error:
        problem = describe_invalid(error) if isinstance(error, ValidationError) else error
        raise DatasetError(f"{path} is not a run as --json prints it: {problem}") from None
    info = exported.run.model_copy(update={"gates": exported.gates})  # 0.1.0 had them only there
    if info.probe:
        probe = info.probe.model_copy(update={"comparisons": exported.comparisons})
        info = info.model_copy(update={"probe": probe})
    return restored(exported.rows, info, exported.outcome)
