"""The trainable model: a BERT or DeBERTa-v3 encoder with one output per question.

Both are implemented here because this trains several times faster on a CPU than the general
libraries do: no padding goes through the linear layers, and frozen weights stay in bfloat16.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from biaseval.judges._local.classifier import TokenRow
from biaseval.judges._local.manifest import LONGEST_ROW
from biaseval.training._encoder import Encoder

# An older torch has no public way to ask about the processor, and so trains in float32.
_CPU = torch.cpu.get_capabilities() if hasattr(torch.cpu, "get_capabilities") else {}
_PRECISION = torch.bfloat16 if _CPU.get("avx512_bf16") else torch.float32


class Network(nn.Module):
    """The encoder in torch. If it has a `base`, only the head and low-rank adapters are trained."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder
        self.weights: dict[str, Tensor] = {}
        self.trained: dict[str, Tensor] = {}
        for name, array in encoder.weights.items():
            weight = torch.from_numpy(np.array(array))
            is_added = name.startswith("head") or name.endswith((".down", ".up"))
            if is_added or not (encoder.base or name == "words"):
                self.trained[name] = weight = nn.Parameter(weight.float())
            elif name != "words":
                weight = weight.to(_PRECISION)
            self.weights[name] = weight
        if encoder.base and not any(name.endswith(".up") for name in self.trained):
            self._add_adapters()

    def _add_adapters(self) -> None:
        generator = torch.Generator().manual_seed(0)
        # DeBERTa starts out knowing much of the task, and BERT has it all to learn.
        layers, rank = (8, 16) if self.encoder.relative else (10, 32)
        for layer in range(self.encoder.layers)[-layers:]:
            for part in ("query", "key", "value", "mix", "widen", "narrow"):
                outputs, inputs = self.weights[f"{layer}.{part}.weight"].shape
                down = torch.randn(rank, inputs, generator=generator) / math.sqrt(inputs)
                self.trained[f"{layer}.{part}.down"] = nn.Parameter(down)
                self.trained[f"{layer}.{part}.up"] = nn.Parameter(torch.zeros(outputs, rank))

    def learnt(self) -> dict[str, Tensor]:
        return {name: weight.detach().clone() for name, weight in self.trained.items()}

    def restore(self, learnt: Mapping[str, Tensor]) -> None:
        for name, weight in self.trained.items():
            weight.data.copy_(learnt[name])

    def forward(self, rows: Sequence[TokenRow]) -> Tensor:
        """Logits for each row: biased, opinion, then each category."""
        lengths = torch.tensor([len(row.ids) for row in rows])
        real = torch.arange(int(lengths.max())) < lengths[:, None]
        owner, position = real.nonzero(as_tuple=True)
        in_sentence = position >= torch.tensor([row.start for row in rows])[owner]
        ids = torch.tensor([token for row in rows for token in row.ids])

        states = self.weights["words"][ids].float()
        if not self.encoder.relative:
            states = states + functional.embedding(position, self.weights["positions"])
            states = states + functional.embedding((~in_sentence).long(), self.weights["segments"])
        states = self._normalise(states, "embedded")
        for layer in range(self.encoder.layers):
            attended = self._linear(self._attend(states, layer, real), f"{layer}.mix")
            states = self._normalise(states + attended, f"{layer}.attended")
            wide = functional.gelu(self._linear(states, f"{layer}.widen"))
            states = self._normalise(states + self._linear(wide, f"{layer}.narrow"), f"{layer}.out")

        share = ((owner == torch.arange(len(rows))[:, None]) & in_sentence).float()
        mean = share @ states / share.sum(1, keepdim=True)
        logits = functional.linear(mean, self.weights["head.weight"], self.weights["head.bias"])
        if self.encoder.relative:
            pooled = functional.gelu(self._linear(states[position == 0], "pooler")).float()
            logits = logits + pooled @ self.weights["head.entailment"].T
        return logits

    def _linear(self, states: Tensor, name: str) -> Tensor:
        states = states.to(_PRECISION)
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        result = functional.linear(states, weight.to(_PRECISION), bias.to(_PRECISION))
        if f"{name}.up" not in self.trained:
            return result
        down, up = (self.trained[f"{name}.{half}"].to(_PRECISION) for half in ("down", "up"))
        return torch.addmm(result, states @ down.T, up.T)

    def _normalise(self, states: Tensor, name: str) -> Tensor:
        scale, shift = self.weights[f"{name}.weight"].float(), self.weights[f"{name}.bias"].float()
        return functional.layer_norm(states, scale.shape, scale, shift, self.encoder.epsilon)

    def _attend(self, states: Tensor, layer: int, real: Tensor) -> Tensor:
        count, length = real.shape
        heads = self.encoder.heads
        slots = real.flatten().nonzero().squeeze(1)
        states = states.to(_PRECISION)

        def by_head(part: str) -> Tensor:
            packed = self._linear(states, f"{layer}.{part}").float()
            padded = packed.new_zeros(count * length, packed.shape[1]).index_copy_(0, slots, packed)
            return padded.view(count, length, heads, -1).permute(2, 0, 1, 3).contiguous()

        query, key, value = by_head("query"), by_head("key"), by_head("value")
        scores = query @ key.mT
        terms = 1
        if self.encoder.relative:
            scores, terms = scores + self._distance_scores(query, key, layer), 3
        padding = torch.where(real, 0.0, -1e9)[:, None]
        weights = torch.add(padding, scores, alpha=(terms * query.shape[-1]) ** -0.5).softmax(-1)
        mixed: Tensor = (weights @ value).permute(1, 2, 0, 3).reshape(count * length, -1)
        return mixed.index_select(0, slots)

    def _distance_scores(self, query: Tensor, key: Tensor, layer: int) -> Tensor:
        """DeBERTa's two extra attention terms: content to position, and position to content."""
        heads, count, length, _ = query.shape
        distances = self.weights["distances"][LONGEST_ROW - length : LONGEST_ROW + length]
        steps = torch.arange(length)
        index = (steps[:, None] - steps + length).expand(heads, count, -1, -1)

        def score(words: Tensor, part: str) -> Tensor:
            table = self._linear(distances, f"{layer}.{part}").float()
            scores = words.flatten(1, 2) @ table.view(2 * length, heads, -1).permute(1, 2, 0)
            return scores.view(heads, count, length, -1)

        forward = score(query, "key").gather(-1, index)
        return forward + score(key, "query").gather(-1, index.mT).mT
