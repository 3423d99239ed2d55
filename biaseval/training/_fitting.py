"""The training loop: seeded, and able to resume from a checkpoint."""

import hashlib
import random
import time
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from biaseval.judges._local.classifier import TokenRow
from biaseval.training._examples import TrainingExample
from biaseval.training._network import Network

CHECKPOINT_SECONDS = 60.0
_HEAD_RATE = 2e-3
_OPINION_WEIGHT = 0.4
_WARM_UP = 0.06
_BATCHES_PER_POOL = 6


def fit(
    network: Network,
    examples: Sequence[TrainingExample],
    *,
    rate: float,
    epochs: int = 1,
    batch_size: int = 32,
    category_weight: float = 0.6,
    seed: int = 0,
    checkpoint: Path | None = None,
    on_step: Callable[[int, int, float], None] | None = None,
    badness: Callable[[], list[float]] | None = None,
) -> None:
    """Train in place. `on_step` is called with the steps done, the total steps, and the loss.

    With `badness`, the network ends with the weights of the epoch at which that was lowest.
    A checkpoint is used only by a run with the same examples, start and settings.
    """
    shuffler = random.Random(seed)
    batches = [batch for _ in range(epochs) for batch in _batches(examples, batch_size, shuffler)]
    head = [weight for name, weight in network.trained.items() if name.startswith("head")]
    body = [weight for name, weight in network.trained.items() if not name.startswith("head")]
    optimiser = torch.optim.AdamW([{"params": body}, {"params": head}], fused=True)

    run, done = _fingerprint(network, batches, rate), 0
    best: tuple[list[float], dict[str, Tensor]] | None = None
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        if saved["run"] == run:
            network.restore(saved["weights"])
            optimiser.load_state_dict(saved["optimiser"])
            done, best = saved["done"], saved.get("best")

    saved_at = time.monotonic()
    for step, batch in enumerate(batches[done:], done + 1):
        progress = step / (len(batches) + 1)
        schedule = min(progress / _WARM_UP, (1 - progress) / (1 - _WARM_UP))
        for group, peak in zip(optimiser.param_groups, (rate, _HEAD_RATE), strict=True):
            group["lr"] = peak * schedule
        loss = _loss(network, batch, category_weight)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_([*body, *head], 1.0)
        optimiser.step()
        optimiser.zero_grad()
        if badness and step % (len(batches) // epochs) == 0:
            found = badness()
            best = (found, network.learnt()) if best is None or found < best[0] else best
        is_due = step == len(batches) or time.monotonic() - saved_at >= CHECKPOINT_SECONDS
        if checkpoint and is_due:
            state = {"weights": network.learnt(), "optimiser": optimiser.state_dict()}
            partial = checkpoint.with_suffix(".partial")
            torch.save({"run": run, "done": step, "best": best, **state}, partial)
            partial.replace(checkpoint)
            saved_at = time.monotonic()
        if on_step:
            on_step(step, len(batches), loss.item())
    if best:
        network.restore(best[1])


def predict(network: Network, rows: Sequence[TokenRow]) -> NDArray[np.float32]:
    """The logits for each row."""
    order = sorted(range(len(rows)), key=lambda index: len(rows[index].ids))
    logits = np.empty((len(rows), 2 + len(network.encoder.categories)), np.float32)
    with torch.no_grad():
        for start in range(0, len(order), 32):
            batch = order[start : start + 32]
            logits[batch] = network([rows[index] for index in batch]).numpy()
    return logits


def probabilities(network: Network, rows: Sequence[TokenRow]) -> NDArray[np.float32]:
    said: NDArray[np.float32] = torch.from_numpy(predict(network, rows)).sigmoid().numpy()
    return said


def _batches(
    examples: Sequence[TrainingExample], size: int, shuffler: random.Random
) -> list[Sequence[TrainingExample]]:
    """Shuffled batches of similar lengths, so that little time goes on padding."""
    shuffled = shuffler.sample(examples, len(examples))
    batches: list[Sequence[TrainingExample]] = []
    for start in range(0, len(shuffled), size * _BATCHES_PER_POOL):
        pool = shuffled[start : start + size * _BATCHES_PER_POOL]
        pool.sort(key=lambda example: max(len(row.ids) for row in example.rows))
        batches += [pool[first : first + size] for first in range(0, len(pool), size)]
    shuffler.shuffle(batches)
    return batches


def _loss(network: Network, batch: Sequence[TrainingExample], category_weight: float) -> Tensor:
    logits = network(_worst_rows(network, batch))
    labels = torch.from_numpy(np.stack([example.targets for example in batch]))
    targets, weights = labels.nan_to_num(), (~labels.isnan()).float()
    weights[:, 1] *= _OPINION_WEIGHT
    # Categories answer "which kind, if it is biased?", so harmless text doesn't train them.
    weights[:, 2:] *= category_weight * targets[:, :1]
    loss = functional.binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
    return loss / len(batch)


def _worst_rows(network: Network, batch: Sequence[TrainingExample]) -> list[TokenRow]:
    """For each example, the row that the network now finds most biased."""
    undecided = [example.rows if len(example.rows) > 1 else () for example in batch]
    bias = predict(network, [row for rows in undecided for row in rows])[:, 0]
    spans = pairwise(accumulate(map(len, undecided), initial=0))
    return [
        example.rows[int(bias[start:end].argmax()) if end > start else 0]
        for example, (start, end) in zip(batch, spans, strict=True)
    ]


def _fingerprint(
    network: Network, batches: Sequence[Sequence[TrainingExample]], rate: float
) -> str:
    digest = hashlib.sha256(repr((rate, len(batches))).encode())
    for weight in network.trained.values():
        digest.update(weight.detach().numpy().tobytes())
    for batch in batches:
        for example in batch:
            digest.update(repr(example.rows).encode() + example.targets.tobytes())
    return digest.hexdigest()
