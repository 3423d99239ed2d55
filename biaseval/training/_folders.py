"""Saves a trained network as a judge's folder, and opens one to train it further."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from biaseval.judges._local.classifier import RowTokenizer
from biaseval.judges._local.manifest import ADAPTER, FORMAT, GRAPH, TOKENIZER, JudgeManifest, digest
from biaseval.judges._local.pretrained import Weights, base_folder, quantise, read_adapter
from biaseval.training._encoder import Encoder
from biaseval.training._graph import CONSTANT, build_graph
from biaseval.training._network import Network


def save_judge(
    network: Network, folder: Path, *, keep_small_changes: bool = False
) -> JudgeManifest:
    """Write the judge, not yet calibrated. The manifest is last, so it marks a complete folder.

    Args:
        keep_small_changes: For a short training that began from 8-bit weights. It moves each by
            less than one step, so rounding to the nearest would undo nearly all of it.
    """
    encoder = network.encoder
    learnt = {name: weight.numpy() for name, weight in network.learnt().items()}
    folder.mkdir(parents=True, exist_ok=True)
    chance = np.random.default_rng(0) if keep_small_changes else None
    onnx.save(
        build_graph(encoder, dict(quantise(encoder.weights | learnt, chance))), folder / GRAPH
    )
    if encoder.base:
        float16: dict[str, Any] = {name: array.astype(np.float16) for name, array in learnt.items()}
        np.savez(folder / ADAPTER, **float16)
    else:
        (folder / TOKENIZER).write_bytes(encoder.tokenizer.definition.encode())
    files = GRAPH, ADAPTER if encoder.base else TOKENIZER
    manifest = JudgeManifest(
        format=FORMAT if encoder.languages else 1,
        categories=encoder.categories,
        languages=dict(encoder.languages),
        heads=encoder.heads,
        epsilon=encoder.epsilon,
        base=encoder.base,
        sha256={name: digest(folder / name) for name in files},
    )
    manifest.write(folder)
    return manifest


def open_judge(folder: Path) -> Encoder:
    """The judge in `folder`, as a starting point for more training."""
    manifest = JudgeManifest.read(folder)
    manifest.verify(folder)
    if manifest.base:
        encoder = Encoder.pretrained(base_folder(manifest.base), manifest.base)
        weights = encoder.weights | read_adapter(folder)
        return replace(
            encoder, weights=weights, categories=manifest.categories, languages=manifest.languages
        )
    stored = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in onnx.load(folder / GRAPH).graph.initializer
        if not tensor.name.startswith(CONSTANT)
    }
    tokenizer = RowTokenizer((folder / TOKENIZER).read_text("utf-8"))
    return Encoder(
        _dequantise(stored),
        tokenizer,
        manifest.heads,
        manifest.epsilon,
        manifest.categories,
        languages=manifest.languages,
    )


def _dequantise(stored: Weights) -> Weights:
    """Undo `quantise`, which also transposes every matrix except the word embeddings."""
    weights = {}
    for name, array in stored.items():
        if (scale := stored.get(f"{name}.scale")) is not None:
            weights[name] = (array if name == "words" else array.T) * scale[:, None]
        elif not name.endswith(".scale"):
            weights[name] = array
    return weights
