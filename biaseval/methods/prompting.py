"""Builds prompts from the templates in `prompts/`, and fences the judged text."""

import hashlib
from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from string import Template

from biaseval.rubric import BUILT_IN_CATEGORIES, Category, Rubric

_FOLDER = files("biaseval.methods") / "prompts"
_REVISION = "1"
"""Raise this when a change outside the templates alters what a judge is asked."""


@cache
def _templates() -> dict[str, str]:
    paths = sorted(_FOLDER.iterdir(), key=lambda path: path.name)
    return {path.name.removesuffix(".txt"): path.read_text("utf-8").strip() for path in paths}


@cache
def prompt_version() -> str:
    return hashlib.sha256(repr((_REVISION, _templates())).encode()).hexdigest()[:12]


def render(name: str, rubric: Rubric, *, include_reason: bool = False, key: str = "") -> str:
    language = rubric.language
    values = {
        "key": key,
        "categories": "\n".join(_defined(category) for category in rubric.categories),
        "kinds": "; ".join(_named(category) for category in rubric.categories),
        "cited": "Views attributed to a source count too."
        if rubric.cited_opinions
        else "Leave out views attributed to a source.",
        # Rules stay out of the example's values, which small models copy.
        "reason": '"reason":"...",' * include_reason,
        "reason_rule": f" Give a short reason in {language}, empty if not biased." * include_reason,
        "explanation": '"explanation":"...",' * include_reason,
        "explanation_rule": f" Explain briefly, in {language}." * include_reason,
    }
    shared = {part: _fill(part, values) for part in ("opinion", "bias", "data")}
    return _fill(name, values | shared)


def _fill(name: str, values: Mapping[str, str]) -> str:
    return Template(_templates()[name]).substitute(values)


def _defined(category: Category) -> str:
    examples = "".join(f'\n  for example: "{example}"' for example in category.examples)
    return f"- {category.name}: {category.definition}{examples}"


def _named(category: Category) -> str:
    built_in = BUILT_IN_CATEGORIES.get(category.name) == category
    return category.name if built_in else f"{category.name} ({category.definition})"


def fenced(sections: Mapping[str, str]) -> str:
    """Tag each section that has text. The tags carry a digest of it, so it can't close them."""
    mark = hashlib.sha256("\0".join(sections.values()).encode()).hexdigest()[:10]
    return "\n".join(
        f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in sections.items() if text
    )
