"""The shapes of a language model's replies: the schema that asks, and the class that checks."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from biaseval.rubric import Rubric
from biaseval.text import well_formed

_VERDICTS = {"yes": True, "true": True, "biased": True}
_VERDICTS |= {"no": False, "false": False, "unbiased": False, "not biased": False}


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
    """No bounds, no references and nothing optional: the subset that all strict modes share.

    Keys are generated in order, so the reasoning comes before the verdict.
    """
    text = {"type": "string"}
    quote = {"quote": text}
    categories = {"categories": _array(text | {"enum": list(rubric.names)})}
    reason = {"reason": text} if include_reason else {}
    explanation = {"explanation": text} if include_reason else {}
    verdict = reason | categories | {"biased": {"type": "boolean"}}
    quotes = _array(_object(quote | categories))
    properties: dict[type[BaseModel], dict[str, Any]] = {
        JudgedOpinions: {"opinions": _array(_object(quote | verdict))},
        ExtractedOpinions: {"opinions": quotes},
        Verdicts: {"verdicts": _array(_object({"id": {"type": "integer"}} | verdict))},
        Grade: {"evidence": quotes} | explanation | {"score": {"type": "number"}},
    }
    return _object(properties[shape])


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _object(properties: dict[str, Any]) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }
