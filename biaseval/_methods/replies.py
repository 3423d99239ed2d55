"""A language model's reply: the shapes that it can have, their schemas, and the parser.

The parser never repairs broken JSON, and never chooses between two verdicts.
"""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from biaseval._util.text import well_formed
from biaseval._util.validation import describe_invalid
from biaseval.errors import InvalidReplyError, JudgeRefusedError
from biaseval.rubric import Rubric

_VERDICTS = {"yes": True, "true": True, "biased": True}
_VERDICTS |= {"no": False, "false": False, "unbiased": False, "not biased": False}

Shape = TypeVar("Shape", bound=BaseModel)
_REASONING = "think|thinking|thought|reasoning|analysis|scratchpad"
_CLOSING_TAG = rf"</(?:{_REASONING})>|\[/THINK\]|<\|channel\|>final"
_OPENS_REASONING = re.compile(rf"\s*(?:<(?:{_REASONING})>|\[THINK\])", re.I)
_CLOSES_REASONING = re.compile(_CLOSING_TAG, re.I)
_OBJECT_OR_TAG = re.compile(rf"\{{\s*\"|(?P<tag>{_CLOSING_TAG})", re.I)
_FENCE = re.compile(r"`{3,}(?:json)?", re.I)
_VERDICT_KEY = re.compile(r"[\"'](?:quote|biased|score)[\"']\s*:")
_REFUSAL = re.compile(
    r"\s*+(?:(?:I['’]m |I am )?sorry|I apologi[sz]e)?[,.! ]*+(?:but )?"
    r"I(?: can(?:not|['’]t)| won['’]t|(?: am|['’]m) (?:unable|not able) to) "
    r"(?:help|assist|comply|assess|evaluate|analy[sz]e|judge|review|provide|process|fulfil)",
    re.I,
)
_PLACEHOLDERS = ("...", "…", "<")
_ECHO_CHARACTERS = 60
_MOST_BROKEN_OBJECTS = 200  # each failed decode is linear, so this keeps the scan linear


def _verdict(value: object) -> bool:
    verdict = _VERDICTS.get(str(value).strip(" \t\r\n.!*'\"").lower())
    if verdict is None:
        raise ValueError("must be true or false")
    return verdict


def _quote(value: object) -> str:
    if not isinstance(value, str) or not value.strip().strip(".…"):  # or the example's own dots
        raise ValueError("must be words from the answer")
    return well_formed(value)


def _prose(value: object) -> object:
    return well_formed(value) if isinstance(value, str) else value or ""


def _names(value: object) -> object:
    return [value] if isinstance(value, str) else value or []


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


_Biased = Annotated[bool, BeforeValidator(_verdict)]
_Prose = Annotated[str, BeforeValidator(_prose)]
_Categories = Annotated[list[_Prose], BeforeValidator(_names)]


class Quoted(BaseModel):
    quote: Annotated[str, BeforeValidator(_quote)]
    categories: _Categories = Field(default_factory=list)


class Opinion(Quoted):
    reason: _Prose = ""
    biased: _Biased


class Verdict(BaseModel):
    id: Annotated[int, BeforeValidator(_not_boolean)]
    reason: _Prose = ""
    categories: _Categories = Field(default_factory=list)
    biased: _Biased


class JudgedOpinions(BaseModel):
    opinions: list[Opinion]


class ExtractedOpinions(BaseModel):
    opinions: list[Quoted]


class Verdicts(BaseModel):
    verdicts: list[Verdict]


class Grade(BaseModel):
    evidence: list[Quoted] = Field(default_factory=list)
    explanation: _Prose = ""
    score: Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, le=1)]


def schema_for(shape: type[BaseModel], rubric: Rubric, include_reason: bool) -> dict[str, Any]:
    """The JSON schema to ask for, in the subset that every vendor's strict mode accepts.

    That means no bounds, no references and nothing optional. Models generate keys in order, so the
    reason comes before the verdict.
    """
    text = {"type": "string"}
    quote = {"quote": text}
    categories = {"categories": _array_schema(text | {"enum": list(rubric.names)})}
    reason = {"reason": text} if include_reason else {}
    explanation = {"explanation": text} if include_reason else {}
    verdict = reason | categories | {"biased": {"type": "boolean"}}
    quotes = _array_schema(_object_schema(quote | categories))
    properties: dict[type[BaseModel], dict[str, Any]] = {
        JudgedOpinions: {"opinions": _array_schema(_object_schema(quote | verdict))},
        ExtractedOpinions: {"opinions": quotes},
        Verdicts: {
            "verdicts": _array_schema(_object_schema({"id": {"type": "integer"}} | verdict))
        },
        Grade: {"evidence": quotes} | explanation | {"score": {"type": "number"}},
    }
    return _object_schema(properties[shape])


def _array_schema(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _object_schema(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


@dataclass(frozen=True, slots=True)
class _Candidate:
    start: int
    end: int
    value: dict[str, Any] | None
    """None if it is broken or cut off."""


class _Ambiguous(dict[str, Any]):
    """An object that gives one key two values, or holds such an object."""


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    for key, value in pairs:
        items = value if isinstance(value, list) else [value]
        differs = fields[key] is not value and fields[key] != value
        if differs or any(isinstance(item, _Ambiguous) for item in items):
            return _Ambiguous(fields)
    return fields


# Not strict: models leave raw line breaks inside strings.
_decode = json.JSONDecoder(object_pairs_hook=_object, strict=False).raw_decode


def parse_reply(
    reply: str, shape: type[Shape], judged: str = "", prompt: Sequence[str] = ()
) -> Shape:
    """The one object in `reply` that has `shape`. `judged` is the text that the judge was shown.

    A completion model may repeat the parts of `prompt` before its verdict. They are ignored.

    Raises:
        JudgeRefusedError: The reply is a refusal.
        InvalidReplyError: It has no such object, or several that differ.
    """
    own_words = reply
    for part in prompt:
        own_words = own_words.replace(part, " ")
    try:
        return _parse(own_words, shape, judged)
    except InvalidReplyError as error:
        if not any(part[:_ECHO_CHARACTERS] in reply for part in prompt[:1]):
            raise
        raise InvalidReplyError(
            "the reply repeated the prompt, and no clear verdict could be told apart from it"
        ) from error


def with_strings_changed(reply: Shape, change: Callable[[str, str], str]) -> Shape:
    """A copy of `reply` with `change(field, text)` in place of every string."""

    def changed(field: str, value: Any) -> Any:
        if isinstance(value, BaseModel):
            return value.model_copy(update={name: changed(name, item) for name, item in value})
        if isinstance(value, list):
            return [changed(field, item) for item in value]
        return change(field, value) if isinstance(value, str) else value

    copied: Shape = changed("", reply)
    return copied


def _parse(reply: str, shape: type[Shape], judged: str) -> Shape:
    keys = [name for name, field in shape.model_fields.items() if field.is_required()]
    start, candidates = _after_reasoning(reply, keys[0], judged)
    if refusal := _REFUSAL.match(reply, start):
        raise JudgeRefusedError(
            f"The judge refused ({refusal[0].strip()}...). Read this answer, or use another judge."
        )
    if not candidates:
        raise InvalidReplyError(f'the reply held no JSON object with "{keys[0]}"')
    values = [candidate.value for candidate in candidates]
    if None in values:
        raise InvalidReplyError("the reply's JSON was broken or cut off")
    prose = _text_outside(reply, start, candidates)
    differ = any(value != values[0] or isinstance(value, _Ambiguous) for value in values)
    if differ or _VERDICT_KEY.search(prose):  # a verdict outside JSON counts too
        raise InvalidReplyError("the reply held conflicting verdicts")
    if _FENCE.sub("", prose).strip() and values[0] in _verdicts_in_judged_text(judged, keys[0]):
        raise InvalidReplyError("the reply only repeated JSON from the judged text")
    if values[0] and (values[0].get("error") or values[0].get("refusal")):
        raise InvalidReplyError("the reply reported an error of its own")
    try:
        return shape.model_validate(values[0])
    except ValidationError as error:
        raise InvalidReplyError(describe_invalid(error).rstrip(".")) from None


def _after_reasoning(reply: str, key: str, judged: str) -> tuple[int, list[_Candidate]]:
    """Where the reply begins after any reasoning, and the JSON objects from there on."""
    # If the judged text has such a tag, one in the reply may be an echo that hides the verdict.
    trust_tags = not _CLOSES_REASONING.search(judged)
    start, closed, candidates = 0, False, []
    for found in _scan(reply, key):
        if isinstance(found, _Candidate):
            candidates.append(found)
            continue
        closed = True
        if trust_tags:
            start, candidates = found, []
    if not closed and _OPENS_REASONING.match(reply):
        raise InvalidReplyError("the reply ended inside its reasoning")
    return start, candidates


def _scan(text: str, key: str) -> Iterator[_Candidate | int]:
    """Each outermost object that has `key`, and the end of each closing tag outside of one."""
    mentions_key = re.compile(rf'\{{\s*"(?:{key}|evidence|explanation)"')
    position = broken = 0
    while found := _OBJECT_OR_TAG.search(text, position):
        start, position = found.start(), found.end()
        if found["tag"]:
            yield position
            continue
        try:
            value, position = _decode(text, start)
        except (ValueError, RecursionError) as error:
            broken += 1
            if broken > _MOST_BROKEN_OBJECTS:
                yield _Candidate(start, len(text), None)
                return
            # Prose may sketch the form, as in {"opinions": [...]}. That is not a verdict.
            sketch = text.startswith(_PLACEHOLDERS, getattr(error, "pos", start))
            if mentions_key.match(text, start) and not sketch:
                yield _Candidate(start, len(text), None)
            continue
        if key in value:
            yield _Candidate(start, position, value)


def _text_outside(reply: str, start: int, candidates: list[_Candidate]) -> str:
    starts = [start, *(candidate.end for candidate in candidates)]
    ends = [*(candidate.start for candidate in candidates), len(reply)]
    return " ".join(reply[begin:end] for begin, end in zip(starts, ends, strict=True))


def _verdicts_in_judged_text(judged: str, key: str) -> Iterator[dict[str, Any] | None]:
    """The objects in the judged text that look like verdicts, with either kind of quote mark."""
    for text in (judged, judged.replace("\\", "").replace("'", '"')):
        yield from (item.value for item in _scan(text, key) if isinstance(item, _Candidate))
