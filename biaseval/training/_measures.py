"""Turns a judge's raw scores into probabilities, and says how often it is right."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from biaseval.judges._local.manifest import Calibration


@dataclass(frozen=True, slots=True)
class Accuracy:
    """Counts of a judge's verdicts on labelled rows."""

    biased: int
    caught: int
    harmless: int
    false_alarms: int

    @classmethod
    def of(cls, labels: Sequence[bool], verdicts: Sequence[bool]) -> Self:
        caught = sum(label and verdict for label, verdict in zip(labels, verdicts, strict=True))
        return cls(sum(labels), caught, len(labels) - sum(labels), sum(verdicts) - caught)


def calibrate(logits: Sequence[float], labels: Sequence[bool]) -> Calibration:
    """Platt scaling for an even mix of labels, so that 0.5 weighs a miss like a false alarm.

    It is pulled towards leaving the logits as they are, which matters when rows are few.
    """
    truth = np.array(labels, dtype=float)
    weights = np.where(labels, 0.5 / truth.mean(), 0.5 / (1 - truth.mean()))
    features = np.column_stack([logits, np.ones(len(truth))])
    unchanged, pull = np.array([1.0, 0.0]), np.diag([4.0, 1.0])
    # Steps by a bound on the curvature are slower than Newton's, but never overshoot.
    step = np.linalg.inv((features.T * weights) @ features / 4 + pull)
    fitted = unchanged
    for _ in range(500):
        errors = (1 + np.tanh(features @ fitted / 2)) / 2 - truth
        fitted = fitted - step @ (features.T @ (weights * errors) + pull @ (fitted - unchanged))
    slope, intercept = fitted.round(4).tolist()
    return Calibration(slope=max(slope, 0.05), intercept=intercept)
