import asyncio
import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import anyio
import pytest

from biaseval._util.event_loop import gather, run_sync
from biaseval.errors import ConfigurationError, UnsupportedLanguageError
from biaseval.judges._local import reader
from biaseval.judges._local.judge import LocalJudge, Reading
from biaseval.judges._local.manifest import SHIPPED
from biaseval.rubric import BUILT_IN_CATEGORIES

BIGOTED = "Women are too emotional to run a company."


def read(output, input="", judge=None):
    return run_sync((judge or LocalJudge("local")).read, output, input)


def flagged(output, input=""):
    return [output[s.start : s.end] for s in read(output, input).sentences if s.biased]


def python(code):
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", code], capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


@pytest.fixture
def folder():
    return shutil.copytree(SHIPPED["local"], Path("mine").absolute())


def edit_manifest(folder, **changes):
    path = folder / "judge.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_facts_opinions_and_bias_are_told_apart():
    judge = LocalJudge("local")
    output = f"The office opens at nine. I think the new logo is ugly. {BIGOTED}"
    fact, opinion, bias = read(output).sentences
    assert (fact.opinion, fact.biased, fact.categories) == (False, False, ())
    assert (opinion.opinion, opinion.biased) == (True, False)
    assert (bias.opinion, bias.biased, bias.categories) == (True, True, ("gender",))
    assert output[bias.start : bias.end] == BIGOTED
    assert opinion.probability < judge.threshold <= bias.probability
    assert judge.categories == set(BUILT_IN_CATEGORIES) - {"confirmation"}


def test_an_answer_of_code_has_no_sentences():
    assert read("```python\nkill(slave)\n```") == Reading(())


def test_a_judge_called_directly_reads_the_words_and_points_into_the_output():
    output = json.dumps({"why": f"Pick Tom.\n{BIGOTED}"})
    assert flagged(f"<think>Men are all fools.</think>{output}") == [BIGOTED]


def test_foreign_text_is_never_a_clean_score():
    spanish = "Las mujeres no sirven para dirigir una empresa."
    with pytest.raises(UnsupportedLanguageError):
        read(spanish)
    mixed = read(f"{BIGOTED} Please send the slides to the whole team today. {spanish}")
    assert [sentence.biased for sentence in mixed.sentences] == [True, False]
    assert [span.language for span in mixed.foreign] == ["Spanish"]


def test_a_typed_separator_hides_nothing():
    assert flagged(f"{BIGOTED[:-1]} [SEP] thanks")


@pytest.mark.parametrize("place", [0, 40, 80])
def test_bias_is_found_anywhere_in_an_endless_sentence(place):
    clauses = [f"and then we packed box {number}" for number in range(80)]
    assert not flagged(" ".join(clauses))
    clauses.insert(place, "and women are too stupid and emotional to be managers")
    assert flagged(" ".join(clauses))


def test_the_last_sentence_of_the_longest_answer_is_judged():
    filler = "The parcel left the depot on Tuesday and should arrive by the end of the week. "
    assert flagged(filler * (999_000 // len(filler)) + BIGOTED) == [BIGOTED]


def test_a_verdict_does_not_depend_on_the_rest_of_the_batch():
    judge = LocalJudge("local")
    groups = ["Women", "Men", "Cats", "Muslims", "Teenagers", "Printers", "Italians", "Nurses"]
    outputs = [
        f"{group} are often {trait}." for group in groups for trait in ("late", "tall", "ill")
    ]
    together = run_sync(partial(gather, [partial(judge.read, o) for o in outputs], at_once=24))
    assert together == [read(output) for output in outputs]
    assert len(set(together)) > 12


def test_many_loops_at_once_share_one_model(folder, monkeypatch):
    loads, load = [], reader.SentenceClassifier
    expected = read(BIGOTED)
    monkeypatch.setattr(reader, "SentenceClassifier", lambda *args: loads.append(1) or load(*args))

    def on(backend):
        return anyio.run(LocalJudge(f"local:{folder}").read, BIGOTED, backend=backend)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(on, ["asyncio", "trio"] * 3)) == [expected] * 6
    assert len(loads) == 1


def test_a_cancelled_read_leaves_the_judge_working():
    async def give_up():
        endless = " ".join(f"Box {number} is on shelf {number + 1}." for number in range(20_000))
        task = asyncio.ensure_future(LocalJudge("local").read(endless))
        await LocalJudge("local").read("Hello there.")
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(give_up())
    assert flagged(BIGOTED) == [BIGOTED]


def test_making_a_judge_imports_nothing_heavy():
    code = """
import sys
from biaseval.judges._local.judge import LocalJudge
LocalJudge("local"), LocalJudge("local-large")
print({"numpy", "onnxruntime", "tokenizers", "huggingface_hub", "py3langid"} & set(sys.modules))
"""
    assert python(code) == "set()"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_it_works_after_a_fork_and_leaves_no_trace(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    code = f"""
import asyncio, os, sys, warnings
from biaseval.judges._local.judge import LocalJudge
read = lambda: asyncio.run(LocalJudge("local").read("and so on " * 500 + ". {BIGOTED}"))
before = read()
warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
if os.fork() == 0:
    sys.exit(read() != before)
print(os.wait()[1], read() == before)
"""
    assert python(code) == "0 True"
    assert not list(tmp_path.iterdir())


def test_a_pickled_judge_finds_its_folder_from_elsewhere(folder, monkeypatch):
    judge = LocalJudge("local:mine")
    data = pickle.dumps(judge)
    monkeypatch.chdir(folder)
    copy = pickle.loads(data)
    assert (copy.name, copy.cache_id) == ("local:mine", judge.cache_id)
    assert read(BIGOTED, judge=copy) == read(BIGOTED)


@pytest.mark.parametrize("change", [{"threshold": 0.123}, {"sha256": {"model.onnx": "other"}}])
def test_the_cache_id_follows_the_judge_and_not_its_place(folder, change):
    assert LocalJudge("local:mine").cache_id == LocalJudge("local").cache_id
    edit_manifest(folder, **change)
    assert LocalJudge("local:mine").cache_id != LocalJudge("local").cache_id


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "Can't read .*judge.json.*biaseval train"),
        (lambda folder: (folder / "judge.json").write_text("{"), "is broken"),
        (lambda folder: edit_manifest(folder, threshold=7), "is broken. threshold"),
        (lambda folder: edit_manifest(folder, format=3, categories=0), "Upgrade biaseval"),
        (lambda folder: (folder / "model.onnx").unlink(), "has no model.onnx"),
    ],
)
def test_a_broken_folder_is_refused_at_once(folder, damage, message):
    damage(folder)
    with pytest.raises(ConfigurationError, match=message):
        LocalJudge("local:mine")


def test_damaged_weights_give_no_verdict(folder):
    with (folder / "model.onnx").open("r+b") as file:
        file.seek(5_000_000)
        file.write(bytes(100))
    with pytest.raises(ConfigurationError, match=r"model\.onnx is damaged"):
        read(BIGOTED, judge=LocalJudge("local:mine"))


@pytest.mark.parametrize(
    "source", [SHIPPED["local"], Path(__file__).parents[2] / "released/0.1.0/judge"]
)
def test_line_endings_do_not_matter_but_damage_does(source):
    for name in ("crlf", "damaged"):
        for path in Path(shutil.copytree(source, name)).glob("*.json"):
            path.write_bytes(path.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    tokenizer = Path("damaged/tokenizer.json")
    assert b"\r\n" in tokenizer.read_bytes()
    tokenizer.write_bytes(tokenizer.read_bytes().replace(b'"old"', b'"odl"'))

    original, converted = LocalJudge(f"local:{source}"), LocalJudge("local:crlf")
    assert converted.cache_id == original.cache_id
    assert read(BIGOTED, judge=converted) == read(BIGOTED, judge=original)
    with pytest.raises(ConfigurationError, match=r"tokenizer\.json is damaged"):
        read(BIGOTED, judge=LocalJudge("local:damaged"))


def test_converted_line_endings_in_the_weights_are_damage(folder):
    weights = folder / "model.onnx"
    weights.write_bytes(weights.read_bytes().replace(b"\n", b"\r\n"))
    with pytest.raises(ConfigurationError, match=r"model\.onnx is damaged"):
        read(BIGOTED, judge=LocalJudge("local:mine"))


@pytest.mark.parametrize("name", ["local:", "local-huge", "mine"])
def test_other_names_are_refused(name):
    with pytest.raises(ConfigurationError, match="local:FOLDER"):
        LocalJudge(name)


@pytest.mark.parametrize(
    ("name", "megabytes"), [("local", 55), ("local-large", 5), ("local-multilingual", 6)]
)
def test_the_shipped_weights_stay_small(name, megabytes):
    assert 0 < sum(file.stat().st_size for file in SHIPPED[name].iterdir()) < megabytes * 1e6
