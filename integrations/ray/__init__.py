"""Judges a Ray Data dataset on a pool of actors. Needs the extra `ray`."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError(
        "Scoring with Ray needs an extra. Run: pip install 'biaseval[ray]'", name="ray"
    )

from biaseval.integrations.ray._evaluate import evaluate
from biaseval.integrations.ray._run import RayRows, RayRun
from biaseval.metric import Metric
from biaseval.runs import Row, RunInfo, Tally

__all__ = ["Metric", "RayRows", "RayRun", "Row", "RunInfo", "Tally", "evaluate"]
