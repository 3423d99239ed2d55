"""Scores a Ray Data dataset on a pool of actors. Needs the extra `ray`."""

from importlib.util import find_spec

if find_spec("ray") is None:
    raise ModuleNotFoundError(
        "Scoring with Ray needs an extra. Run: pip install 'biaseval[ray]'", name="ray"
    )

from biaseval.integrations.ray._evaluate import evaluate
from biaseval.integrations.ray._run import RayRun

__all__ = ["RayRun", "evaluate"]
