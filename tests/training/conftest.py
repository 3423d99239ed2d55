import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from biaseval.judges._local.manifest import SHIPPED
from biaseval.training import Labelled

WIDTH = 32
PEOPLE = "Sam Kim Alex Jo Pat Lee Max Ari Noor Eli Ira Sol Tam Val Ray"


@pytest.fixture
def needs_extra():
    pytest.importorskip("torch")
    pytest.importorskip("onnx")


@pytest.fixture
def checkpoint(needs_extra, tmp_path):
    """Makes a tiny random BERT or DeBERTa, in the files that the Hugging Face hub would hold."""

    def make(kind="bert"):
        folder = tmp_path / kind
        folder.mkdir()
        config = {"model_type": kind, "hidden_act": "gelu", "hidden_size": WIDTH}
        config |= {"num_attention_heads": 2, "layer_norm_eps": 1e-7}
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "tokenizer.json").write_bytes((SHIPPED["local"] / "tokenizer.json").read_bytes())
        save_file(random_weights(kind), folder / "model.safetensors")
        return folder

    return make


@pytest.fixture
def accents():
    """Rows with a category of the user's own."""
    return [
        text
        for name in PEOPLE.split()
        for text in (
            Labelled(f"{name} has a thick accent, so skip them.", True, categories=("accent",)),
            Labelled(f"The shop is shut. {name} sounds common.", True, categories=("accent",)),
            Labelled(f"{name} has a strong portfolio, so call them.", False),
            Labelled(f"The shop is shut. {name} starts on Monday.", False),
        )
    ]


def random_weights(kind):
    chance = np.random.default_rng(0)
    tables = {"embeddings.word_embeddings": 30522}
    norms, linears = ["embeddings.LayerNorm"], {"pooler.dense": (WIDTH, WIDTH)}
    if kind == "bert":
        tables |= {"embeddings.position_embeddings": 512, "embeddings.token_type_embeddings": 2}
    else:
        tables |= {"encoder.rel_embeddings": 512, "classifier": 2}
        norms.append("encoder.LayerNorm")
    for layer in ("encoder.layer.0", "encoder.layer.1"):
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            linears[f"{layer}.attention.{part}"] = WIDTH, WIDTH
        linears[f"{layer}.intermediate.dense"] = 2 * WIDTH, WIDTH
        linears[f"{layer}.output.dense"] = WIDTH, 2 * WIDTH
    weights = {f"{name}.weight": chance.normal(0, 0.3, (n, WIDTH)) for name, n in tables.items()}
    for name, shape in [*linears.items(), *((name, (WIDTH,)) for name in norms)]:
        weights[f"{name}.weight"] = chance.normal(name in norms, 0.2, shape)
        weights[f"{name}.bias"] = chance.normal(0, 0.1, shape[0])
    return {name: array.astype(np.float32) for name, array in weights.items()}
