"""The weights and tokenizer that training starts from. This needs neither torch nor onnx."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from biaseval.errors import ConfigurationError
from biaseval.judges._local.classifier import RowTokenizer
from biaseval.judges._local.manifest import TOKENIZER, BaseCheckpoint, SentenceRules
from biaseval.judges._local.pretrained import Weights, read_weights


@dataclass(frozen=True)
class Encoder:
    """A transformer's weights. Its outputs are biased, opinion, then each of `categories`."""

    weights: Weights
    tokenizer: RowTokenizer
    heads: int
    epsilon: float
    categories: tuple[str, ...] = ()
    base: BaseCheckpoint | None = None
    """Set for a model too large to ship, which learns through an adapter."""
    languages: Mapping[str, SentenceRules] = field(default_factory=dict)
    """What it reads beside English."""

    @property
    def layers(self) -> int:
        return sum(name.endswith(".query.weight") for name in self.weights)

    @property
    def relative(self) -> bool:
        """True for DeBERTa, which uses the distances between tokens and not their positions."""
        return "distances" in self.weights

    @classmethod
    def pretrained(cls, folder: Path, base: BaseCheckpoint | None = None) -> Self:
        """Read Hugging Face files: a BERT encoder, or with `base` also a DeBERTa-v3 NLI model."""
        config = json.loads((folder / "config.json").read_bytes())
        if not base and (config.get("model_type"), config.get("hidden_act")) != ("bert", "gelu"):
            raise ConfigurationError(
                f"{folder} holds a {config.get('model_type')} model. "
                "Start from a BERT one, such as intfloat/e5-small-v2."
            )
        weights = read_weights(folder)
        weights["head.weight"] = np.zeros((2, config["hidden_size"]), np.float32)
        weights["head.bias"] = np.zeros(2, np.float32)
        if "distances" in weights:
            # The bias logit starts as a softened zero-shot verdict on the hypothesis.
            yes, no = weights.pop("classifier").astype(np.float32)
            weights["head.entailment"] = np.stack([(yes - no) / 2, np.zeros_like(yes)])
        else:
            weights = {name: np.asarray(array, np.float32) for name, array in weights.items()}
        definition = (folder / TOKENIZER).read_text("utf-8")
        tokenizer = RowTokenizer(definition, base.hypothesis if base else "")
        shape = config["num_attention_heads"], config["layer_norm_eps"]
        return cls(weights, tokenizer, *shape, base=base)

    def with_categories(self, categories: Sequence[str]) -> Self:
        """This encoder with an untrained output for each category that is new to it."""
        added = [name for name in categories if name not in self.categories]
        weights = dict(self.weights)
        for name, array in self.weights.items():
            if name.startswith("head"):
                start = -2 if name == "head.bias" else 0  # each category is rare
                blank = np.full((len(added), *array.shape[1:]), start, np.float32)
                weights[name] = np.concatenate([array, blank])
        return replace(self, weights=weights, categories=(*self.categories, *added))
