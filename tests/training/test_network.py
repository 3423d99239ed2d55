from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest

pytest.importorskip("torch")
pytest.importorskip("onnx")

from biaseval.judges._local.classifier import SentenceClassifier
from biaseval.judges._local.manifest import BaseCheckpoint, digest
from biaseval.judges._local.pretrained import quantise
from biaseval.training import _fitting as fitting
from biaseval.training._encoder import Encoder
from biaseval.training._examples import make_examples
from biaseval.training._fitting import fit, predict
from biaseval.training._folders import open_judge, save_judge
from biaseval.training._network import Network
from support.processes import run_python


def network_from(folder, base=None):
    return Network(Encoder.pretrained(folder, base).with_categories(["accent"]))


@pytest.fixture
def untrained(checkpoint, monkeypatch):
    def make(kind):
        folder, base = checkpoint(kind.removeprefix("adapted ")), None
        if kind != "bert":
            monkeypatch.setenv("BIASEVAL_LOCAL_BASE", str(folder))
            sha256 = digest(folder / "model.safetensors")
            claim = "It is so." if kind == "deberta-v2" else ""
            base = BaseCheckpoint(repository="a/b", revision="c", sha256=sha256, hypothesis=claim)
        return network_from(folder, base)

    return make


@pytest.mark.parametrize("kind", ["bert", "adapted bert", "deberta-v2"])
def test_a_saved_judge_computes_what_was_trained(untrained, accents, kind):
    network = untrained(kind)
    fit(network, make_examples(accents, network.encoder), rate=3e-3, epochs=20, batch_size=8)
    tokenizer = network.encoder.tokenizer
    rows = [row for text in accents[:8] for row in tokenizer.rows(text.output, text.output[:9])]
    rows += tokenizer.rows("so many words " * 40, "and a long context " * 40)
    trained = predict(network, rows)
    assert trained[:, 0].std() > 0.3

    judge = Path("judge")
    classifier = SentenceClassifier(judge, save_judge(network, judge))
    served = np.concatenate([classifier.logits([row]) for row in rows])
    for computed in (served, predict(Network(open_judge(judge)), rows)):
        # Eight bits cost a little everywhere. The worst case varies with torch's thread count.
        errors = np.abs(computed - trained)
        assert errors.mean() < 0.04
        assert errors.max() < 0.2


def test_an_adapter_has_no_stray_array_and_one_from_0_1_0_loads(untrained):
    network, judge = untrained("deberta-v2"), Path("judge")
    manifest, adapter = save_judge(network, judge), judge / "adapter.npz"
    rows = network.encoder.tokenizer.rows("Sam has an accent.")
    expected = SentenceClassifier(judge, manifest).logits(rows)
    with np.load(adapter) as saved:
        assert set(saved) == set(network.trained)

    with ZipFile(adapter, "a") as archive, archive.open("allow_pickle.npy", "w") as stray:
        np.save(stray, False)
    sha256 = manifest.sha256 | {adapter.name: digest(adapter)}
    manifest = manifest.model_copy(update={"sha256": sha256})
    manifest.write(judge)
    assert (SentenceClassifier(judge, manifest).logits(rows) == expected).all()
    assert "allow_pickle" not in open_judge(judge).weights


def test_a_torch_that_cannot_describe_the_processor_trains_in_float32():
    code = """
        import torch
        vars(torch.cpu).pop("get_capabilities", None)
        from biaseval.training._network import _PRECISION
        print(_PRECISION)
    """
    assert run_python(code) == "torch.float32\n"


def test_an_interrupted_run_goes_on_to_the_same_weights(checkpoint, accents, monkeypatch):
    monkeypatch.setattr(fitting, "CHECKPOINT_SECONDS", 0)
    folder, steps = checkpoint(), []

    def run(checkpoint=None, rate=1e-3, stop_at=None):
        def on_step(done, total, loss):
            steps.append(done)
            if done == stop_at:
                raise KeyboardInterrupt

        steps.clear()
        network = network_from(folder)
        examples = make_examples(accents, network.encoder)
        fit(network, examples, rate=rate, batch_size=16, checkpoint=checkpoint, on_step=on_step)
        return {name: weight.tolist() for name, weight in network.learnt().items()}

    unbroken = run()
    with pytest.raises(KeyboardInterrupt):
        run(Path("saved.pt"), stop_at=2)
    assert run(Path("saved.pt")) == unbroken
    assert steps[0] == 3
    run(Path("saved.pt"), rate=2e-3)
    assert steps[0] == 1


def test_training_ends_with_the_best_epochs_weights(untrained, accents):
    network, seen, scores = untrained("bert"), [], iter([3, 1, 2])

    def badness():
        seen.append(network.learnt())
        return [next(scores)]

    fit(network, make_examples(accents, network.encoder), rate=3e-3, epochs=3, badness=badness)
    is_kept = [weights["head.weight"].equal(network.learnt()["head.weight"]) for weights in seen]
    assert is_kept == [False, True, False]


def test_a_change_of_less_than_one_step_survives_rounding_on_average():
    levels = np.random.default_rng(0).integers(-50, 50, (64, 256)).astype(np.float32)
    levels[:, :2] = 127, 0  # which makes each step 1
    nudged = levels + 0.2 * (levels != 127) * (np.arange(256) > 1)

    def mean_change(chance):
        return (dict(quantise({"0.mix.weight": nudged}, chance))["0.mix.weight"].T - levels).mean()

    assert mean_change(None) == 0
    assert mean_change(np.random.default_rng(0)) == pytest.approx(0.2, abs=0.02)
