"""Saves a trained network as a judge's folder, and opens one to train it further."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx

from biaseval.judges._local.classifier import Tokenizer
from biaseval.judges._local.manifest import ADAPTER, GRAPH, TOKENIZER, Manifest, digest
from biaseval.judges._local.pretrained import base_folder, dequantise, quantise
from biaseval.training._encoder import Encoder
from biaseval.training._graph import CONSTANT, build_graph
from biaseval.training._network import Network


def save_judge(network: Network, folder: Path) -> Manifest:
    """Write the judge, not yet calibrated. The manifest goes last: with it, the folder is whole."""
    encoder = network.encoder
    learnt = {name: weight.numpy() for name, weight in network.learnt().items()}
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(build_graph(encoder, dict(quantise(encoder.weights | learnt))), folder / GRAPH)
    if encoder.base:
        halved = {name: array.astype(np.float16) for name, array in learnt.items()}
        np.savez(folder / ADAPTER, allow_pickle=False, **halved)
    else:
        (folder / TOKENIZER).write_bytes(encoder.tokenizer.definition.encode())
    files = GRAPH, ADAPTER if encoder.base else TOKENIZER
    manifest = Manifest(
        categories=encoder.categories,
        heads=encoder.heads,
        epsilon=encoder.epsilon,
        base=encoder.base,
        sha256={name: digest(folder / name) for name in files},
    )
    manifest.write(folder)
    return manifest


def open_judge(folder: Path) -> Encoder:
    manifest = Manifest.read(folder)
    manifest.verify(folder)
    if manifest.base:
        encoder = Encoder.pretrained(base_folder(manifest.base), manifest.base)
        with np.load(folder / ADAPTER) as adapter:
            weights = encoder.weights | dict(adapter)
        return replace(encoder, weights=weights, categories=manifest.categories)
    stored = {
        tensor.name: onnx.numpy_helper.to_array(tensor)
        for tensor in onnx.load(folder / GRAPH).graph.initializer
        if not tensor.name.startswith(CONSTANT)
    }
    tokenizer = Tokenizer((folder / TOKENIZER).read_text("utf-8"))
    return Encoder(
        dequantise(stored), tokenizer, manifest.heads, manifest.epsilon, manifest.categories
    )
