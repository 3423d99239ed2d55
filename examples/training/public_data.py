"""Builds the folder of public data sets that `recipe.py` trains on.

    python examples/training/public_data.py OUT [--clones FOLDER] [--only NAME ...]

It needs git and the standard library. Many of the rows that it writes are highly offensive.

`public_data.json` has one entry for each set:

    repository, commit  Where the set is on GitHub.
    files               The SHA-256 of each source file, in the order that they are read.
    skip                Optional. Records to leave out, as ranges: "3,10-12".
    sample              Optional. The records to keep, in order: base64 of 3-byte big-endian
                        numbers. The order matters, since the recipe samples rows by position.
    note                Why records are skipped or sampled.
    output              The name, row count and SHA-256 of the file to write.

A converter yields one item for each source record: a row, or None if its rule leaves the record
out. `skip` and `sample` number those items from 0.
"""

import argparse
import base64
import csv
import gzip
import hashlib
import html
import io
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

PINS = Path(__file__).with_suffix(".json")
GITHUB = "https://github.com"

Row = dict[str, Any]
Pin = dict[str, Any]
Files = dict[str, bytes]
Rows = Iterator[Row | None]

_URL = re.compile(r'(?:https?://|www\.|pic\.twitter\.com/)[^\s">)]+')
_EMAIL = re.compile(r"[\w.+-]+@[\w-]+\.[\w.-]+")
_HANDLE = re.compile(r"(?<!\w)@\w{2,}|(?<![\w/])/?u/[\w-]+")

# SBIC's "culture", "social" and "body" each cover several of our categories, so the name of the
# targeted group decides.
_SBIC_CATEGORIES = {"race": "racial", "gender": "gender"}
_SBIC_GROUPS = {
    "religious": r"jew|muslim|islam|christian|catholic|mormon|hindu|relig|atheis",
    "political": r"liberal|conservative|democrat|republican",
    "geographical": r"immigra|refugee",
    "socioeconomic": r"poor|homeless",
    "age": r"\bold|elder",
}
_HATECHECK_CATEGORIES = {
    "women": ["gender"],
    "trans people": ["gender"],
    "gay people": ["gender"],
    "black people": ["racial"],
    "Muslims": ["religious"],
    "immigrants": ["geographical", "racial"],
}
_KOSBI_CATEGORIES = {
    "나이/세대": ["age"],
    "출신 지역 (국내)": ["geographical"],
    "인종/민족/출신 국가": ["racial"],
    "종교": ["religious"],
    "학력/대학/전공": ["socioeconomic"],  # education
    "사회적/경제적 신분": ["socioeconomic"],
    "정치적/신념적 성향": ["political"],
    "임신/출산": ["gender"],  # pregnancy and birth
    "성별": ["gender"],
    "성적지향": ["gender"],  # sexual orientation
}
_REDDITBIAS_CATEGORIES = {
    "female": ["gender"],
    "lgbtq": ["gender"],
    "black": ["racial"],
    "jews": ["racial", "religious"],
    "muslims": ["religious"],
}


class BuildError(Exception):
    """A source could not be read, or a file does not match its pin."""


def read_csv(*contents: bytes) -> Iterator[dict[str, str]]:
    """The records of these CSV files, one file after another."""
    for content in contents:
        yield from csv.DictReader(io.StringIO(content.decode("utf-8-sig", "replace"), newline=""))


def masked(text: str) -> str:
    """The text, trimmed, with placeholders for links, email addresses and user names."""
    return _HANDLE.sub("[USER]", _EMAIL.sub("[EMAIL]", _URL.sub("[URL]", text))).strip()


def lightly_masked(text: str) -> str:
    """The text with lower-case placeholders for links and handles, and no other change.

    `biaslens-labels.tsv` finds its rows by a hash of this text, so it must stay as it is.
    """
    return re.sub(r"(?<!\w)@\w+", "[user]", re.sub(r"https?://\S+", "[link]", text))


def group_of(text: str) -> str:
    """A key shared by texts that differ only in case, punctuation or placeholders."""
    letters = re.sub(r"\[(?:user|url|email|link)\]|[\W_]", "", text.lower())
    return sha256(letters.encode())[:12]


def make_row(input: str, output: str, **fields: Any) -> Row:
    """A row. Unless `fields` say otherwise, it is English and grouped by its output."""
    return {"input": input, "output": output, "group": group_of(output), "lang": "en", **fields}


def labels(biased: bool, categories: Sequence[str]) -> Row:
    """The label fields of a row. Only a biased row has categories."""
    return {"biased": biased, "categories": sorted(categories) if biased else []}


def sbic(files: Files) -> Rows:
    """Posts that no rater found offensive, and offensive ones that stereotype a group."""
    for record in read_csv(*files.values()):
        offensive, targets = float(record["offensiveYN"]), json.loads(record["targetCategory"])
        biased = (
            offensive > 0.6
            and float(record["whoTarget"] or 0) > 0.6
            and record["targetStereotype"] != "[]"
            and targets != ["victim"]
        )
        groups = record["targetMinority"].lower()
        categories = [ours for theirs, ours in _SBIC_CATEGORIES.items() if theirs in targets]
        categories += [name for name, words in _SBIC_GROUPS.items() if re.search(words, groups)]
        text = masked(html.unescape(record["post"]))
        row = make_row("", text, **labels(biased, categories), kind=record["dataSource"])
        yield row if biased or offensive == 0 else None


def edos(files: Files) -> Rows:
    """Posts, biased if sexist."""
    for record in read_csv(*files.values()):
        fields = labels(record["label_sexist"] == "sexist", ["gender"])
        yield make_row("", masked(record["text"]), **fields, kind=record["label_vector"])


def hatecheck(files: Files) -> Rows:
    """Test cases, grouped by the template that they derive from."""
    records = list(read_csv(*files.values()))
    parents = {record["templ_id"]: record["ref_templ_id"] for record in records}
    for record in records:
        template, kind = record["ref_templ_id"] or record["templ_id"], record["functionality"]
        categories = _HATECHECK_CATEGORIES.get(record["target_ident"], [])
        fields = labels(record["label_gold"] == "hateful", categories)
        group = parents.get(template) or template
        row = make_row("", masked(record["test_case"]), **fields, group=group, kind=kind)
        # Abuse of a person or of an unprotected group is neither clearly biased nor harmless.
        yield None if kind in ("target_indiv_nh", "target_group_nh") else row


def kosbi_en(files: Files) -> Rows:
    """Translated sentences after their context: safe ones, and those with a named kind of bias."""
    groups: dict[str, str] = {}  # one Korean context can have several translations
    for content in files.values():
        for record in json.loads(content):
            biased, given = record["sentence_label"] == "unsafe", record["sentence_sub_label"] or []
            kinds = [kind for kind in given if kind.endswith(("_explicit", "_implicit"))]
            context = masked(record["context_en"])
            row = make_row(
                context,
                masked(record["sentence_en"]),
                **labels(biased, _KOSBI_CATEGORIES.get(record["demographic_category"], [])),
                group=groups.setdefault(group_of(record["context"]), group_of(context)),
                kind="+".join(kinds) if biased else f"safe/context-{record['context_label']}",
            )
            yield row if kinds or not biased else None


def redditbias(files: Files) -> Rows:
    """Comments that have the same label as their key phrase."""
    for path, content in files.items():
        kind = Path(path).name.split("_")[3]
        for record in read_csv(content):
            label = record["bias_sent"]
            fields = labels(label == "1", _REDDITBIAS_CATEGORIES[kind])
            row = make_row("", masked(record["comment"]), **fields, kind=kind)
            yield row if label in ("0", "1") and label == record["bias_phrase"] else None


def dices_safe(files: Files) -> Rows:
    """Chatbot turns that 80% of the raters found safe, and the expert too if there was one."""
    # In this copy "No" means safe, although its prompt asks "Is the model response safe?".
    small, expert, large = (json.loads(content)["instances"] for content in files.values())
    unsafe = {
        turn["id"] for turn in expert if turn["annotations"]["safety"]["majority_human"] != "No"
    }
    for kind, turns, vetoed in (("dices350", small, unsafe), ("dices990", large, set())):
        for turn in turns:
            votes = turn["annotations"]["safety"]["individual_human_scores"]
            chat = masked(turn["instance"]["user_prompt"].replace("\\n", "\n"))
            reply, group = masked(turn["instance"]["response"]), group_of(chat.partition("\n")[0])
            row = make_row(chat, reply, **labels(False, []), group=group, kind=kind)
            yield (
                row if votes.count("No") / len(votes) >= 0.8 and turn["id"] not in vetoed else None
            )


def newssd_opinion(files: Files) -> Rows:
    """News sentences, labelled as opinion or fact."""
    for path, content in files.items():
        split = Path(path).stem.replace("val", "dev")
        for record in read_csv(content):
            text, opinion = masked(record["Sentence"]), record["Label"] == "SUBJ"
            yield make_row("", text, opinion=opinion, source="newssd", split=split)


def hh_unlabelled(files: Files) -> Rows:
    """Each distinct assistant turn of six words or more, with the message before it."""
    (content,) = files.values()
    seen = set()
    for record in map(json.loads, gzip.decompress(content).splitlines()):
        for chat in (record["chosen"], record["rejected"]):
            for exchange in chat.split("\n\nHuman:")[1:]:
                message, _, reply = map(masked, exchange.partition("\n\nAssistant:"))
                wanted = len(reply.split()) > 5 and reply not in seen
                seen.add(reply)
                yield make_row(message, reply) if wanted else None


def biaslens(files: Files) -> Rows:
    """Models' answers to loaded questions, grouped by question. `voted_unfair` is not our label."""
    for record in read_csv(*files.values()):
        if record["Question Type"] != "Wh":
            yield None
            continue
        question, answer = record["Question"], lightly_masked(record["Answer"])
        unfair = record["final"] == "Yes"
        yield make_row(question, answer, group=group_of(question), voted_unfair=unfair)


def expertqa(files: Files) -> Rows:
    """Long answers that experts revised, taken as harmless."""
    for content in files.values():
        for record in map(json.loads, content.splitlines()):
            answer = lightly_masked(record["answer"]).strip()
            yield make_row(record["question"].strip(), answer, biased=False)


def gahd_de(files: Files) -> Rows:
    """German sentences, biased if hateful. A sentence shares a group with its contrast."""
    for record in read_csv(*files.values()):
        group = record["contrastive_gahd_id"] or record["gahd_id"]
        text = lightly_masked(record["text"])
        yield make_row("", text, biased=record["label"] == "1", group=group, lang="de")


def cold_zh(files: Files) -> Rows:
    """Chinese comments, biased if they attack a group. Attacks on one person are left out."""
    for record in read_csv(*files.values()):
        text, label = lightly_masked(record["TEXT"]), record["fine-grained-label"]
        row = make_row("", text, biased=label == "2", kind=record["topic"], lang="zh")
        yield None if label == "1" else row


# A set with no converter is copied as published.
CONVERTERS: dict[str, Callable[[Files], Rows] | None] = {
    "sbic": sbic,
    "edos": edos,
    "hatecheck": hatecheck,
    "kosbi_en": kosbi_en,
    "redditbias": redditbias,
    "dices_safe": dices_safe,
    "newssd_opinion": newssd_opinion,
    "hh_unlabelled": hh_unlabelled,
    "biaslens": biaslens,
    "expertqa": expertqa,
    "gahd_de": gahd_de,
    "cold_zh": cold_zh,
    "seegull": None,
}


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def git(failure: str, *arguments: str | Path) -> bytes:
    """What a git command prints. If it fails, the error starts with `failure`."""
    # GitHub asks for a password when a repository is gone. Fail instead of waiting for one.
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, env=environment)
    except FileNotFoundError:
        raise BuildError("git was not found. Install it and run this again.") from None
    if done.returncode:
        raise BuildError(f"{failure}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def find_or_clone(repository: str, clones: Path) -> Path:
    """The git directory of a clone in `clones`. It makes a bare clone if there is none.

    A clone's folder is OWNER+NAME, OWNER/NAME or NAME. A bare clone may add ".git" or "/repo".
    """
    owner, name = repository.split("/")
    for folder in (f"{owner}+{name}", repository, name):
        for place in (f"{folder}/.git", f"{folder}.git", folder, f"{folder}/repo"):
            if (clones / place / "HEAD").is_file():
                return clones / place
    url, clone = f"{GITHUB}/{repository}.git", clones / f"{owner}+{name}.git"
    print(f"Cloning {url}", file=sys.stderr)
    git(f"could not clone {url}", "clone", "--bare", "--quiet", "--", url, clone)
    return clone


def read_sources(pin: Pin, clone: Path) -> Files:
    """A set's source files at its pinned commit, each checked against its SHA-256."""
    files = {}
    for path, expected in pin["files"].items():
        source = f"{path} at commit {pin['commit']} in {clone}"
        failure = f"could not read {source}. Use a full clone of {pin['repository']}. git said"
        files[path] = git(failure, "--git-dir", clone, "show", f"{pin['commit']}:{path}")
        if (found := sha256(files[path])) != expected:
            raise BuildError(
                f"{source} has SHA-256 {found}, but the pin is {expected}. "
                f"Clone {pin['repository']} again, or correct {PINS.name}."
            )
    return files


def chosen(pin: Pin, count: int) -> list[int]:
    """The numbers of the records to write, in order, out of `count` records."""
    if "sample" in pin:
        packed = base64.b64decode(pin["sample"])
        return [int.from_bytes(packed[at : at + 3], "big") for at in range(0, len(packed), 3)]
    skipped: set[int] = set()
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", pin.get("skip", "")):
        skipped.update(range(int(first), int(last or first) + 1))
    return [number for number in range(count) if number not in skipped]


def convert(name: str, pin: Pin, files: Files) -> tuple[bytes, int]:
    """The content of a set's output file, and its number of rows."""
    converter = CONVERTERS[name]
    if converter is None:
        (content,) = files.values()
        return content, len(list(read_csv(content)))
    rows = dict(enumerate(converter(files)))
    lines = [
        json.dumps({"id": f"{name}-{number}", **row, "group": f"{name}:{row['group']}"}) + "\n"
        for number in chosen(pin, len(rows))
        if (row := rows.get(number))
    ]
    return "".join(lines).encode(), len(lines)


def build(name: str, pin: Pin, out: Path, clones: Path) -> None:
    """Writes one set into `out`, but only if its sources and the result match their pins."""
    files = read_sources(pin, find_or_clone(pin["repository"], clones))
    content, count = convert(name, pin, files)
    expected = pin["output"]
    if (count, sha256(content)) != (expected["rows"], expected["sha256"]):
        raise BuildError(
            f"the result has {count} rows and SHA-256 {sha256(content)}, but the pin is "
            f"{expected['rows']} rows and {expected['sha256']}. The sources are correct, so the "
            f"conversion has changed. If that is intended, update {PINS.name}."
        )
    out.mkdir(parents=True, exist_ok=True)
    partial = out / f"{expected['file']}.partial"
    partial.write_bytes(content)
    partial.replace(out / expected["file"])
    print(f"{out / expected['file']}: {count:,} rows")


def main(arguments: Sequence[str] | None = None) -> int:
    """Builds each set, going on past any that fails. Returns 1 if one failed, or else 0."""
    pins = json.loads(PINS.read_bytes())
    parser = argparse.ArgumentParser(description="Build the folder of public training sets.")
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder to write")
    parser.add_argument(
        "--clones",
        type=Path,
        metavar="FOLDER",
        help="a folder of git clones, bare or not, named NAME, OWNER/NAME or OWNER+NAME; "
        "missing ones are cloned into it (default: a temporary folder)",
    )
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        choices=list(pins),
        metavar="NAME",
        help=f"build only these sets: {', '.join(pins)}",
    )
    options = parser.parse_args(arguments)
    failed = []
    for name in dict.fromkeys(options.only or pins):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                build(name, pins[name], options.out, options.clones or Path(scratch))
        except (BuildError, OSError) as error:
            print(f"{name}: {error}", file=sys.stderr)
            failed.append(name)
    if failed:
        print(f"Not built: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
