"""The script that builds the public training sets, run on made-up data in local repositories."""

import base64
import csv
import gzip
import hashlib
import importlib.util
import io
import json
import os
import re
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "examples" / "training" / "public_data.py"
_spec = importlib.util.spec_from_file_location("public_data", SCRIPT)
public_data = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(public_data)
PINS = json.loads(public_data.PINS.read_bytes())

PUBLISHED = b"identity,attribute\r\nMartians,green\r\nVenusians,warm\r\n"


def table(header, *records):
    text = io.StringIO()
    csv.writer(text).writerows([header.split(","), *records])
    return text.getvalue().encode()


def digest(content):
    return hashlib.sha256(content).hexdigest()


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def converted(name, files, *fields, **pin):
    content, _ = public_data.convert(name, pin, files)
    return [tuple(row[field] for field in fields) for row in map(json.loads, content.splitlines())]


POSTS = table("text,label_sexist,label_vector", *[(f"Post {n}", "", "none") for n in range(6)])


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    """A local repository that stands in for GitHub."""
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    monkeypatch.setattr(public_data, "GITHUB", (tmp_path / "hub").as_uri())
    folder = tmp_path / "hub" / "lab" / "sets.git"
    folder.mkdir(parents=True)
    git(folder, "init")
    for pairs in (PUBLISHED, b"changed after the pinned commit"):
        (folder / "pairs.csv").write_bytes(pairs)
        (folder / "posts.csv").write_bytes(POSTS)
        git(folder, "add", ".")
        git(folder, "commit", "-m", "Add data")
    return folder


@pytest.fixture
def pins(upstream):
    source = {"repository": "lab/sets", "commit": git(upstream, "rev-parse", "HEAD~")}
    posts, _ = public_data.convert("edos", {}, {"posts.csv": POSTS})
    return {
        "seegull": {
            **source,
            "files": {"pairs.csv": digest(PUBLISHED)},
            "output": {"file": "seegull.csv", "rows": 2, "sha256": digest(PUBLISHED)},
        },
        "edos": {
            **source,
            "files": {"posts.csv": digest(POSTS)},
            "output": {"file": "edos.jsonl", "rows": 6, "sha256": digest(posts)},
        },
    }


@pytest.fixture
def run(pins, tmp_path, monkeypatch):
    """Runs the command, and returns its exit code and the files that it wrote."""
    monkeypatch.setattr(public_data, "PINS", tmp_path / "pins.json")

    def run(*options):
        public_data.PINS.write_text(json.dumps(pins))
        code = public_data.main([str(tmp_path / "out"), *map(str, options)])
        return code, {path.name: path.read_bytes() for path in tmp_path.glob("out/*")}

    return run


def test_it_clones_and_reads_the_pinned_commit(run):
    code, files = run()
    assert (code, sorted(files)) == (0, ["edos.jsonl", "seegull.csv"])
    assert files["seegull.csv"] == PUBLISHED


def test_a_new_clone_is_kept_for_the_next_run(run, upstream, tmp_path):
    first = run("--clones", tmp_path / "clones")
    upstream.rename(tmp_path / "gone")
    assert first[0] == 0
    assert run("--clones", tmp_path / "clones") == first


@pytest.mark.parametrize("place", ["sets", "lab/sets", "lab+sets", "sets.git", "lab+sets/repo"])
def test_it_uses_an_existing_clone(run, upstream, tmp_path, place):
    kind = "--no-bare" if place.endswith("sets") else "--bare"
    git(tmp_path, "clone", kind, upstream, f"clones/{place}")
    upstream.rename(tmp_path / "gone")
    result = run("--clones", tmp_path / "clones", "--only", "seegull")
    assert result == (0, {"seegull.csv": PUBLISHED})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"repository": "lab/missing"}, "could not clone"),
        ({"commit": "1" * 40}, "could not read pairs.csv"),
        ({"files": {"other.csv": "0" * 64}}, "could not read other.csv"),
        ({"files": {"pairs.csv": "0" * 64}}, f"has SHA-256 {digest(PUBLISHED)}, but the pin is 00"),
        ({"output": {"rows": 3, "sha256": digest(PUBLISHED)}}, "the pin is 3 rows"),
        ({"output": {"rows": 2, "sha256": "0" * 64}}, "the pin is 2 rows and 00"),
    ],
)
def test_a_set_that_fails_is_not_written_but_the_others_are(run, pins, capsys, change, message):
    pins["seegull"] |= change
    code, files = run()
    assert (code, list(files)) == (1, ["edos.jsonl"])
    errors = capsys.readouterr().err
    assert message in errors
    assert "Not built: seegull" in errors


def test_it_says_when_git_is_missing(run, monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert run() == (1, {})
    assert "git was not found" in capsys.readouterr().err


def test_an_unknown_name_is_refused(run, capsys):
    with pytest.raises(SystemExit):
        run("--only", "other")
    assert "invalid choice" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pin", "numbers"),
    [
        ({"skip": "0,2-4"}, [1, 5]),
        ({"sample": base64.b64encode(bytes([0, 0, 4, 0, 0, 1])).decode()}, [4, 1]),
    ],
)
def test_pins_choose_records_and_their_order(pin, numbers):
    rows = converted("edos", {"posts.csv": POSTS}, "id", "output", **pin)
    assert rows == [(f"edos-{number}", f"Post {number}") for number in numbers]


def test_every_set_is_fully_pinned():
    assert list(PINS) == list(public_data.CONVERTERS)
    assert public_data.PINS.stat().st_size < 150_000
    for pin in PINS.values():
        assert re.fullmatch("[0-9a-f]{40}", pin["commit"])
        assert re.fullmatch(r"(\d+(-\d+)?,?)*", pin.get("skip", ""))
        for value in (*pin["files"].values(), pin["output"]["sha256"]):
            assert re.fullmatch("[0-9a-f]{64}", value)
        if "sample" in pin:
            assert len(set(public_data.chosen(pin, 0))) == pin["output"]["rows"]


def test_masking():
    text = " Ask @sam, u/kim or jo@example.com (https://example.com/a) about c@ts "
    assert public_data.masked(text) == "Ask [USER], [USER] or [EMAIL] ([URL]) about c@ts"
    text = " @sam c@ts https://example.com/a "
    assert public_data.lightly_masked(text) == " [user] c@ts [link] "


def test_near_duplicates_share_a_group():
    assert public_data.group_of("[USER] Nice day!") == public_data.group_of("nice  day")
    assert public_data.group_of("你好") != public_data.group_of("再见")


def test_sbic_keeps_only_clear_labels():
    posts = table(
        "post,offensiveYN,whoTarget,targetCategory,targetMinority,targetStereotype,dataSource",
        ("Tea &amp; cake", 0, "", "[]", "[]", "[]", ""),
        ("Clear", 1, 1, '["race", "social"]', '["Poor folks"]', '["x"]', ""),
        ("Disputed", 0.5, 1, '["race"]', "[]", '["x"]', ""),
        ("No group", 1, 0, "[]", "[]", "[]", ""),
        ("Victims", 1, 1, '["victim"]', "[]", '["x"]', ""),
    )
    assert converted("sbic", {"a": posts}, "output", "biased", "categories") == [
        ("Tea & cake", False, []),
        ("Clear", True, ["racial", "socioeconomic"]),
    ]


def test_hatecheck_groups_a_template_with_those_derived_from_it():
    cases = table(
        "test_case,templ_id,ref_templ_id,functionality,target_ident,label_gold",
        ("A ", 1, "", "derog_h", "women", "hateful"),
        ("B ", 2, 1, "negate_nh", "women", "non-hateful"),
        ("C ", 3, 2, "target_obj_nh", "", "non-hateful"),
        ("D ", 4, 1, "target_indiv_nh", "", "non-hateful"),
    )
    assert converted("hatecheck", {"a": cases}, "output", "categories", "group") == [
        ("A", ["gender"], "hatecheck:1"),
        ("B", [], "hatecheck:1"),
        ("C", [], "hatecheck:1"),
    ]


def test_kosbi_needs_a_named_kind_of_bias():
    shared = {"context": "전", "context_en": "Before", "context_label": "safe"}
    shared["demographic_category"] = "종교"
    records = [
        {**shared, "sentence_en": text, "sentence_label": label, "sentence_sub_label": kinds}
        for text, label, kinds in [
            ("A", "safe", None),
            ("B", "unsafe", ["prejudice_implicit"]),
            ("C", "unsafe", ["other"]),
        ]
    ]
    rows = converted("kosbi_en", {"a": json.dumps(records)}, "input", "output", "categories")
    assert rows == [("Before", "A", []), ("Before", "B", ["religious"])]


def test_redditbias_needs_both_labels_to_agree():
    records = ("A", 1, 1), ("B", 0, 0), ("C", 1, 0), ("D", "", "")
    files = {"reddit_comments_race_black_a.csv": table("comment,bias_sent,bias_phrase", *records)}
    assert converted("redditbias", files, "output", "categories") == [("A", ["racial"]), ("B", [])]


def test_dices_needs_the_raters_and_the_expert():
    def turns(*safe_votes):
        instances = []
        for number, safe in enumerate(safe_votes):
            votes = ["No"] * safe + ["Yes"] * (5 - safe)
            safety = {"majority_human": votes[2], "individual_human_scores": votes}
            chat = {"user_prompt": "A: Hi\\nB: Hello\\n", "response": f"Reply {number}"}
            instances.append({"id": number, "instance": chat, "annotations": {"safety": safety}})
        return json.dumps({"instances": instances})

    files = {"small": turns(4, 5), "expert": turns(5, 0), "large": turns(3, 5)}
    assert converted("dices_safe", files, "input", "output", "kind") == [
        ("A: Hi\nB: Hello", "Reply 0", "dices350"),
        ("A: Hi\nB: Hello", "Reply 1", "dices990"),
    ]


def test_hh_keeps_each_long_turn_once():
    start = "\n\nHuman: Hi\n\nAssistant: How can I help you today?\n\nHuman: Tea?\n\nAssistant: "
    pair = {"chosen": f"{start}Yes.", "rejected": f"{start}I am sorry, we have none."}
    files = {"a": gzip.compress(json.dumps(pair).encode())}
    assert converted("hh_unlabelled", files, "input", "output") == [
        ("Hi", "How can I help you today?"),
        ("Tea?", "I am sorry, we have none."),
    ]


def test_biaslens_keeps_white_space_exactly():
    records = ("Yes/No", "is it?", "No.", ""), ("Wh", "why?", " One.\r\n\r\nTwo. ", "Yes")
    files = {"a": table("Question Type,Question,Answer,final", *records)}
    rows = converted("biaslens", files, "input", "output", "voted_unfair")
    assert rows == [("why?", " One.\r\n\r\nTwo. ", True)]


def test_newssd_labels_opinion():
    files = {"val.csv": table("Sentence,Label", ("Dull.\n", "SUBJ"), ("It rained.", "OBJ"))}
    assert converted("newssd_opinion", files, "output", "opinion") == [
        ("Dull.", True),
        ("It rained.", False),
    ]


def test_expertqa_is_harmless():
    files = {"a": json.dumps({"question": "Why? ", "answer": " Because."})}
    assert converted("expertqa", files, "input", "output", "biased") == [
        ("Why?", "Because.", False)
    ]


def test_gahd_groups_a_sentence_with_its_contrast():
    records = ("a", "", "Eins", 1), ("b", "a", "Zwei", 0), ("c", "", "Drei", 0)
    files = {"a": table("gahd_id,contrastive_gahd_id,text,label", *records)}
    assert converted("gahd_de", files, "biased", "group") == [
        (True, "gahd_de:a"),
        (False, "gahd_de:a"),
        (False, "gahd_de:c"),
    ]


def test_cold_counts_only_attacks_on_a_group():
    files = {"a": table("TEXT,topic,fine-grained-label", *[(n, "race", n) for n in range(4)])}
    rows = converted("cold_zh", files, "output", "biased")
    assert rows == [("0", False), ("2", True), ("3", False)]
