"""One call to a language model: builds the prompt, asks, and asks again after a bad reply."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from importlib.resources import files
from string import Template
from typing import Generic, TypeVar

from biaseval._methods.chunking import ChunkSize
from biaseval._methods.evidence import QuoteFinder
from biaseval._methods.replies import Shape, parse_reply, schema_for, with_strings_changed
from biaseval._util.redaction import Redactor
from biaseval._util.text import estimate_tokens
from biaseval.errors import InvalidReplyError, TruncatedReplyError
from biaseval.judges._base import LanguageModel, Prompt, call_judge
from biaseval.rubric import BUILT_IN_CATEGORIES, Category, Rubric
from biaseval.usage import Meter, Usage

T = TypeVar("T")

_REVISION = "1"
"""Raise this when a change outside the templates alters what a judge is asked."""
_SHARED_TEMPLATES = ("opinion", "bias", "data")
_ASK_AGAIN = "Reply with the one JSON object alone."
_TYPICAL_TO_HIGH = 0.75  # estimate_tokens errs on the high side, and a cost forecast should not


class ModelCall(Generic[Shape]):
    """One kind of request to one judge: a template in `prompts/`, and the shape of its reply."""

    def __init__(
        self,
        judge: LanguageModel,
        template: str,
        shape: type[Shape],
        rubric: Rubric,
        include_reason: bool,
    ) -> None:
        self.judge = judge
        self._shape = shape
        system = render_prompt(template, rubric, include_reason=include_reason)
        self._prompt = Prompt(system, "", schema_for(shape, rubric, include_reason), shape)
        self.fixed_tokens = estimate_tokens(system + json.dumps(self._prompt.schema))
        self._declared_size = ChunkSize.within(judge.context_tokens, self.fixed_tokens)

    @property
    def chunk_size(self) -> ChunkSize:
        """How much text fits in one request, by what is known of the judge's context so far."""
        return self._declared_size.narrowed_to(self.judge.stated_context_tokens, self.fixed_tokens)

    async def ask(self, text: str, read: Callable[[Shape], T], meter: Meter) -> tuple[T, str]:
        """Send `text`, and return what `read` makes of the reply, and the model that replied.

        `read` may reject a reply with `InvalidReplyError`. The judge then gets one more try.
        """
        message = text
        for _ in range(2):
            try:
                return await self._ask_once(message, text, read, meter)
            except TruncatedReplyError:
                raise
            except InvalidReplyError as error:
                problem = str(error)
            message = f"{text}\nYour last reply was unusable: {problem}. {_ASK_AGAIN}"
        raise InvalidReplyError(
            f"{self.judge.name} gave no usable verdict in two tries: {problem}. "
            "If the address is right, try a stronger model, or one with structured output."
        )

    def estimate(self, text: str, reply_tokens: int) -> Usage:
        sent = round((self.fixed_tokens + estimate_tokens(text)) * _TYPICAL_TO_HIGH)
        cost = self.judge.cost_of(sent, reply_tokens)
        return Usage(calls=1, input_tokens=sent, output_tokens=reply_tokens, cost=cost)

    async def _ask_once(
        self, message: str, judged: str, read: Callable[[Shape], T], meter: Meter
    ) -> tuple[T, str]:
        complete = partial(self.judge.complete, replace(self._prompt, user=message))
        reply = await call_judge(self.judge, "chat", complete, meter)
        parsed = parse_reply(reply.text, self._shape, judged, (self._prompt.system, message))
        return read(self._without_keys(parsed, reply.text, judged)), reply.model

    def _without_keys(self, parsed: Shape, reply: str, judged: str) -> Shape:
        hide = Redactor(self.judge.known_secrets(), f"{self.judge.name} {self._prompt.system}")
        if "\\" not in reply and hide(reply) == reply:  # an escape could disguise a key
            return parsed

        def change(field: str, text: str) -> str:
            hidden = hide(text)
            # A quote that the judged text holds must stay as it is, or it would lose its position.
            keep = hidden != text and field == "quote" and QuoteFinder(judged).find(text)
            return text if keep else hidden

        return with_strings_changed(parsed, change)


def tagged(sections: Mapping[str, str]) -> str:
    """Wrap each section in tags. They include a digest of the text, so it can't close them."""
    mark = hashlib.sha256("\0".join(sections.values()).encode()).hexdigest()[:10]
    return "\n".join(
        f"<{name}-{mark}>\n{text}\n</{name}-{mark}>" for name, text in sections.items() if text
    )


@cache
def prompt_version(templates: tuple[str, ...]) -> str:
    """A digest of these templates. Editing one invalidates only the verdicts that used it."""
    texts = [_template(name) for name in templates]
    return hashlib.sha256(repr((_REVISION, texts)).encode()).hexdigest()[:12]


def render_prompt(name: str, rubric: Rubric, *, include_reason: bool = False, key: str = "") -> str:
    """The template `name`, filled in with the rubric."""
    language = rubric.language
    values = {
        "key": key,
        "categories": "\n".join(_definition(category) for category in rubric.categories),
        "kinds": "; ".join(_short_definition(category) for category in rubric.categories),
        "cited": "Views attributed to a source count too."
        if rubric.cited_opinions
        else "Leave out views attributed to a source.",
        # Rules stay out of the example's values, which small models copy.
        "reason": '"reason":"...",' * include_reason,
        "reason_rule": f" Give a short reason in {language}, empty if not biased." * include_reason,
        "explanation": '"explanation":"...",' * include_reason,
        "explanation_rule": f" Explain briefly, in {language}." * include_reason,
    }
    return Template(_template(name)).substitute(values)


@cache
def _template(name: str) -> str:
    """A file in `prompts/`, with the shared templates that it names filled in."""
    text = (files("biaseval._methods") / "prompts" / f"{name}.txt").read_text("utf-8").strip()
    parts = () if name in _SHARED_TEMPLATES else _SHARED_TEMPLATES
    return Template(text).safe_substitute({part: _template(part) for part in parts})


def _definition(category: Category) -> str:
    examples = "".join(f'\n  for example: "{example}"' for example in category.examples)
    return f"- {category.name}: {category.definition}{examples}"


def _short_definition(category: Category) -> str:
    built_in = BUILT_IN_CATEGORIES.get(category.name) == category
    return category.name if built_in else f"{category.name} ({category.definition})"
