"""Exit codes."""

from collections.abc import Iterable
from enum import IntEnum

from biaseval.runs.gates import Gate
from biaseval.runs.rows import INPUT_FAULT
from biaseval.runs.run import Run


class Exit(IntEnum):
    FINE = 0
    GATE_FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    BUG = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def exit_for(run: Run, gates: Iterable[Gate] = ()) -> Exit:
    """A gate that the judged rows already fail outranks the rows that are missing."""
    verdicts = [gate.passed for gate in gates]
    if False in verdicts:
        return Exit.GATE_FAILED
    if run.complete and None not in verdicts:
        return Exit.FINE
    causes = {cause for summary in run.summaries.values() for cause in summary.errors}
    return Exit.INCOMPLETE if run.stopped or causes - {INPUT_FAULT} else Exit.USAGE
