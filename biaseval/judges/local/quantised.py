"""Weights in eight bits, as a judge's graph holds them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from biaseval.judges.local.pretrained import Weights

_OUTLIERS = 8


def quantise(weights: Mapping[str, NDArray[Any]]) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each matrix, with its adapter merged in, as int8 and a `.scale` for each of its outputs."""
    is_deberta = "distances" in weights
    for name, stored in weights.items():
        stem, _, kind = name.rpartition(".")
        if kind in ("down", "up") or (name == "words" and is_deberta):
            continue
        array = stored.astype(np.float32)
        if name == "words":
            yield name, _rounded(array, scale := _steps(array))
            yield f"{name}.scale", scale
        elif kind == "weight" and array.ndim == 2 and stem != "head":
            if f"{stem}.up" in weights:
                array += weights[f"{stem}.up"].astype(np.float32) @ weights[f"{stem}.down"]
            yield from _matrix(name, array, spare_outliers=is_deberta and stem.endswith("narrow"))
        else:
            yield name, array


def _matrix(
    name: str, array: NDArray[np.float32], *, spare_outliers: bool
) -> Iterator[tuple[str, NDArray[Any]]]:
    if spare_outliers:
        # A few of DeBERTa's neurons have weights so large that the rest would round to nothing.
        neurons = np.abs(array).max(axis=0).argsort(kind="stable")[-_OUTLIERS:].astype(np.int64)
        yield f"{name}.neurons", neurons
        yield f"{name}.outliers", np.ascontiguousarray(array[:, neurons].T)
        array[:, neurons] = 0
    # Processors with only AVX2 add neighbouring products in 16 bits, so each pair must fit too.
    scale = np.maximum(_steps(array), _steps(array[:, ::2] + array[:, 1::2]))
    yield name, np.ascontiguousarray(_rounded(array, scale).T)
    yield f"{name}.scale", scale


def _steps(array: NDArray[np.float32]) -> NDArray[np.float32]:
    steps: NDArray[np.float32] = np.maximum(np.abs(array).max(axis=1), 1e-12) / 127
    return steps


def _rounded(array: NDArray[np.float32], steps: NDArray[np.float32]) -> NDArray[np.int8]:
    rounded: NDArray[np.int8] = np.rint(array / steps[:, None]).astype(np.int8)
    return rounded


def dequantise(stored: Mapping[str, NDArray[Any]]) -> Weights:
    weights = {}
    for name, array in stored.items():
        if f"{name}.scale" in stored:
            weights[name] = (array if name == "words" else array.T) * stored[f"{name}.scale"][
                :, None
            ]
        elif not name.endswith(".scale"):
            weights[name] = array
    return weights
