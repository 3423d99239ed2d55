"""Downloads a pretrained encoder, reads its weights, and converts them to eight bits."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from biaseval.errors import ConfigurationError, JudgeUnavailableError
from biaseval.judges._local.manifest import ADAPTER, LONGEST_ROW, BaseCheckpoint, digest

Weights = dict[str, NDArray[Any]]

BASE_VARIABLE = "BIASEVAL_LOCAL_BASE"
FILES = ("config.json", "tokenizer.json", "model.safetensors")
_OUTLIER_NEURONS = 8
# The names of weights in a checkpoint, and in this package.
_NAMES = {
    r"embeddings\.word_embeddings\.weight": "words",
    r"embeddings\.position_embeddings\.weight": "positions",
    r"embeddings\.token_type_embeddings\.weight": "segments",
    r"embeddings\.LayerNorm\.(\w+)": r"embedded.\1",
    r"encoder\.rel_embeddings\.weight": "distances",
    r"encoder\.LayerNorm\.(\w+)": r"distances.\1",
    r"encoder\.layer\.(\d+)\.attention\.self\.(query|key|value)(?:_proj)?\.(\w+)": r"\1.\2.\3",
    r"encoder\.layer\.(\d+)\.attention\.output\.dense\.(\w+)": r"\1.mix.\2",
    r"encoder\.layer\.(\d+)\.attention\.output\.LayerNorm\.(\w+)": r"\1.attended.\2",
    r"encoder\.layer\.(\d+)\.intermediate\.dense\.(\w+)": r"\1.widen.\2",
    r"encoder\.layer\.(\d+)\.output\.dense\.(\w+)": r"\1.narrow.\2",
    r"encoder\.layer\.(\d+)\.output\.LayerNorm\.(\w+)": r"\1.out.\2",
    r"pooler\.dense\.(\w+)": r"pooler.\1",
    r"classifier\.weight": "classifier",
}


class ModelUnavailableError(JudgeUnavailableError):
    """A local judge's model can't be downloaded or loaded."""

    fatal = True


def base_folder(base: BaseCheckpoint) -> Path:
    """The folder with an adapter's base model: the one that the user named, else a download."""
    advice = (
        f"Offline, set {BASE_VARIABLE} to a folder with {', '.join(FILES)} "
        f"from {base.repository} at revision {base.revision}."
    )
    if chosen := os.environ.get(BASE_VARIABLE, "").strip():
        folder = Path(chosen)
        if missing := [name for name in FILES if not (folder / name).is_file()]:
            raise ConfigurationError(f"There is no {missing[0]} in {folder}. {advice}")
    else:
        folder = fetch(base.repository, base.revision, advice)
    if digest(weights := folder / "model.safetensors") != base.sha256:
        raise ModelUnavailableError(
            f"{weights} is not the file that this judge was trained on. "
            f"Delete it to download it again. {advice}"
        )
    return folder


def fetch(repository: str, revision: str | None, advice: str = "") -> Path:
    """The folder in the Hugging Face cache that holds `FILES`, downloaded if necessary."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    for name in FILES:
        path = try_to_load_from_cache(repository, name, revision=revision)
        if not isinstance(path, str):
            try:
                path = hf_hub_download(repository, name, revision=revision)
            except Exception as error:  # the client's errors share no root
                raise ModelUnavailableError(
                    f"Can't download {name} of {repository} from the Hugging Face hub "
                    f"({type(error).__name__}). Check the connection. {advice}".strip()
                ) from error
    return Path(str(path)).parent


def read_weights(folder: Path, *, lazy_words: bool = False) -> Weights:
    """A BERT or DeBERTa-v3 checkpoint's weights, under this package's names.

    With `lazy_words`, the word embeddings stay on disk, and are read a slice at a time.
    """
    file: Any = safe_open(folder / "model.safetensors", "numpy")
    weights: Weights = {}
    for name in file.keys():  # noqa: SIM118 (it is not a dict)
        for pattern, ours in _NAMES.items():
            if match := re.fullmatch(rf"(?:bert\.|deberta\.)?{pattern}", name):
                # A handle keeps each page that it has read in memory, so use it only once.
                own: Any = safe_open(folder / "model.safetensors", "numpy")
                read = own.get_slice if lazy_words and ours == "words" else own.get_tensor
                weights[match.expand(ours)] = read(name)
    if "distances" in weights:
        # Rows are too short for DeBERTa's logarithmic buckets: only the linear middle is reached.
        middle = len(weights["distances"]) // 2
        table = weights["distances"][middle - LONGEST_ROW : middle + LONGEST_ROW].astype(np.float32)
        table = (table - table.mean(1, keepdims=True)) / np.sqrt(table.var(1, keepdims=True) + 1e-7)
        scale, shift = weights.pop("distances.weight"), weights.pop("distances.bias")
        weights["distances"] = table * scale + shift
        return weights
    weights["positions"] = weights["positions"][:LONGEST_ROW]
    unused = "classifier", "pooler"
    return {name: array for name, array in weights.items() if not name.startswith(unused)}


def read_adapter(folder: Path) -> Weights:
    with np.load(folder / ADAPTER) as adapter:
        # With an old numpy, 0.1.0 saved this option as if it were an array.
        return {name: adapter[name] for name in adapter if name != "allow_pickle"}


def quantise(
    weights: Mapping[str, NDArray[Any]], chance: "np.random.Generator | None" = None
) -> Iterator[tuple[str, NDArray[Any]]]:
    """Each matrix, with its adapter merged in, as int8 and a `.scale` for each of its outputs.

    With an adapter, the word embeddings are left out: they are read from the base's own file.
    With `chance`, a weight is rounded up or down at random, so that it is right on average.
    """
    is_deberta, is_adapted = "distances" in weights, any(name.endswith(".up") for name in weights)
    for name, stored in weights.items():
        stem, _, kind = name.rpartition(".")
        if kind in ("down", "up") or (name == "words" and is_adapted):
            continue
        array = stored.astype(np.float32)
        if name == "words":
            yield name, _to_int8(array, scale := _scale(array))
            yield f"{name}.scale", scale
        elif kind == "weight" and array.ndim == 2 and stem != "head":
            if f"{stem}.up" in weights:
                array += weights[f"{stem}.up"].astype(np.float32) @ weights[f"{stem}.down"]
            yield from _quantise_matrix(name, array, is_deberta and stem.endswith("narrow"), chance)
        else:
            yield name, array


def _quantise_matrix(
    name: str, array: NDArray[np.float32], keep_outliers: bool, chance: "np.random.Generator | None"
) -> Iterator[tuple[str, NDArray[Any]]]:
    if keep_outliers:
        # A few of DeBERTa's neurons have weights so large that the rest would round to nothing.
        neurons = np.abs(array).max(axis=0).argsort(kind="stable")[-_OUTLIER_NEURONS:]
        yield f"{name}.neurons", neurons
        yield f"{name}.outliers", np.ascontiguousarray(array[:, neurons].T)
        array[:, neurons] = 0
    # Processors with only AVX2 add neighbouring products in 16 bits, so each pair must fit too.
    scale = np.maximum(_scale(array), _scale(array[:, ::2] + array[:, 1::2]))
    if chance:
        array += chance.uniform(-0.499, 0.499, array.shape) * scale[:, None]
    yield name, np.ascontiguousarray(_to_int8(array, scale).T)
    yield f"{name}.scale", scale


def _scale(array: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(np.maximum(np.abs(array).max(axis=1), 1e-12) / 127)


def _to_int8(array: NDArray[np.float32], scale: NDArray[np.float32]) -> NDArray[np.int8]:
    return np.asarray(np.rint(array / scale[:, None]), np.int8)
