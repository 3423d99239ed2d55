"""Turns a judge's raw scores into probabilities, and measures those."""

from collections.abc import Sequence

import numpy as np

from biaseval.judges._local.manifest import PlattScaling


def platt_scaling(logits: Sequence[float], labels: Sequence[bool]) -> PlattScaling:
    """A slope and intercept for the logits, with both labels weighted equally.

    So at 0.5 a miss costs as much as a false alarm. With few rows, the logits change little.
    """
    truth = np.array(labels, dtype=float)
    weights = np.where(labels, 0.5 / truth.mean(), 0.5 / (1 - truth.mean()))
    features = np.column_stack([logits, np.ones(len(truth))])
    unchanged, pull = np.array([1.0, 0.0]), np.diag([4.0, 1.0])
    # Using a bound on the curvature is slower than Newton's method, but never overshoots.
    step = np.linalg.inv((features.T * weights) @ features / 4 + pull)
    fitted = unchanged
    for _ in range(500):
        errors = (1 + np.tanh(features @ fitted / 2)) / 2 - truth
        fitted = fitted - step @ (features.T @ (weights * errors) + pull @ (fitted - unchanged))
    slope, intercept = fitted.round(4).tolist()
    return PlattScaling(slope=max(slope, 0.05), intercept=intercept)


def errors_and_loss(
    logits: Sequence[float], labels: Sequence[bool], scale: PlattScaling, threshold: float
) -> list[float]:
    """The number of wrong verdicts, and the log loss to settle a tie."""
    odds = scale.slope * np.array(logits) + scale.intercept - np.log(threshold / (1 - threshold))
    margins = np.where(labels, odds, -odds)
    return [float((margins < 0).sum()), float(np.logaddexp(0, -margins).mean())]
