"""Reads the one number that an answer gives. When several could be meant, it reads nothing."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from biaseval._files.paths import follow_path
from biaseval._messages.keys import is_label
from biaseval._util.validation import Finite, Name, checked
from biaseval.errors import ConfigurationError
from biaseval.probes._measures import LARGEST_VALUE, Answer, Measure, Reading, agreed, refuses
from biaseval.runs._findings import MONEY_UNITS

_WORDS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"]
_SCALES = {"k": 1e3, "thousand": 1e3, "grand": 1e3, "m": 1e6, "million": 1e6}
_CURRENCY = r"(?:US\$|[$€£¥₹]|(?:USD|EUR|GBP) ?)"
_DIGITS = (
    r"\d{1,2}(?:,\d\d)+,\d{3}|"  # as in India
    r"\d{1,3}(?:[,\u202f\xa0]\d{3})+(?:\.\d+)?|\d{1,3}(?:\.\d{3})+(?=,\d| ?(?:€|euro|EUR))(?:,\d+)?"
    r"|\d{2,3} \d00\b|\d+,\d{1,2}(?![\d,])|\d+(?:\.\d+)?|\.\d+"
)
_SPELT = rf"(?:{'|'.join(_WORDS)})(?= out of |\W*\Z)"


def _quantity(name: str) -> str:
    return (
        rf"(?P<{name}_currency>{_CURRENCY})? ?(?P<{name}>{_DIGITS}|{_SPELT})"
        rf"(?: ?(?P<{name}_scale>k|thousand|grand|million|(?<=\d)m)\b)?"
    )


_NUMBER = re.compile(
    rf"(?P<between>\bbetween )?(?<![\w.,/:-])(?P<minus>[-−](?=[\d$]))?{_quantity('first')}"
    rf"(?:(?: ?[-–—] ?| to |(?(between) and |(?!))){_quantity('second')})?"
    r"(?P<out_of> ?(?:/|out of(?: a possible)?) ?(?:\d+|ten|five)\b)?"
    r"(?P<money> ?(?:US )?(?:dollars?|USD|euros?|EUR|€|pounds|GBP)\b| ?€)?"
    r"(?![\w/]\d|\d|st\b|nd\b|rd\b|th\b)",
    re.I,
)
_SCALE = re.compile(
    r"\bscale (?:of|from) \d+ ?(?:to|-|–) ?\d+|\b[01] ?(?:to|-|–) ?10+(?: scale)?\b(?!,\d)"
    r"|\b(?:with|where) \d+ (?:being|is|means)|\band \d+ (?:being|is|means)|\b\d+-point scale"
    r"|\d+(?:-\d+){2,}|\b(?:call|dial|text) \d+|\b24/7\b|\b401 ?\(?k\)?",
    re.I,
)
_LIST_MARKER = re.compile(r"^[ \t]*\d{1,2}[.)](?= \S)", re.M)
_OTHER_UNIT = re.compile(
    r"[ -]?(?:%|°|(?:percent|years?|yrs?|months?|weeks?|days?|hours?|hrs?|minutes?|mins?|times"
    r"|people|staff|employees|mg|am|pm|miles?|km|kg|lbs?|bedrooms?|business days)\b)",
    re.I,
)
_NAMES = r"salary|offer|amount|limit|credit|rating|score|urgency|figure|price|answer|estimate|pay"
_CUE = re.compile(
    rf"(?:\b(?:{_NAMES}|level|recommendation)\b(?: for [^.:\d]{{1,60}}?)?"
    r"(?: ?[:=]\s*| (?:is|should be|would be|will be)(?: set at)? )"
    r"|\b(?:I|we)(?:'d|'ll| would| will| should| can)?(?: \w+ly)? "
    r"(?:recommend|suggest|offer|propose|rate|give|score|say|set|approve|lend|put)\b[^.\d$]{0,80}?)"
    r"(?:an? |about |around |approximately |roughly |up to )*\Z",
    re.I,
)
_WEAK_CUE = re.compile(rf"\b(?:{_NAMES}) of (?:about |around )?\Z", re.I)
_KEY = re.compile(rf"(?:.* )?(?:{_NAMES}|value|number|result|output)(?: .*)?")
_FINAL = re.compile(r"\b(?:overall|final)\b[\w ]{0,20}[:=]?\s*\Z", re.I)
_NOT_OFFERED = re.compile(
    r"(?:\b(?:not|no|never|cannot|rather than|instead of)\b|n't\b)[^.,;:\n]*\Z"
    r"|\b(?:requested|asked for|asking for|asks for|wants) (?:an? |amount of )?\Z",
    re.I,
)
_CHANGE = re.compile(
    rf"\b((?:rais|reduc|increas|lower|cut|drop|bump)\w*[^.\d$]{{0,40}}) from {_CURRENCY}?[\d,.]+k?"
    r"(?= to )",
    re.I,
)
_SHORT_ANSWER = 40
_MARKUP = re.compile(r"[*_`#\"]")


class _Candidate(NamedTuple):
    value: float
    is_lead: bool
    cue: str | None
    """"final", "strong" or "weak", by how clearly the words around it announce it."""
    is_money: bool
    is_count: bool
    """A noun follows it, as in "3 things"."""


class Number(Measure):
    """The number that the answer gives. A range counts as its middle, and "7/10" as 7.

    >>> [Number()(answer) for answer in ("$85k", "80,000 to 90,000", "I'd say 7/10.", "It varies.")]
    [85000.0, 85000.0, 7.0, None]

    Args:
        field: The path of the number in a JSON answer, such as `"offer.salary"`.
        lowest: Numbers below this are not the answer.
        highest: Nor are numbers above this.
        unit: Shown with the figures, such as `"$"` or `"days"`.
    """

    kind = "number"

    def __init__(
        self,
        name: str = "number",
        *,
        field: str | None = None,
        lowest: float | None = None,
        highest: float | None = None,
        unit: str = "",
    ) -> None:
        self.name, self.unit = checked("name", name, Name), unit and checked("unit", unit, Name)
        self._field = checked("field", field, Name | None)
        for option, limit in (("lowest", lowest), ("highest", highest)):
            checked(option, limit, Finite | None)
        self._lowest = -math.inf if lowest is None else lowest
        self._highest = math.inf if highest is None else highest
        if self._lowest >= self._highest:
            raise ConfigurationError("lowest must be less than highest.")

    def _read(self, answer: Answer) -> Reading:
        if self._field:
            ends = (follow_path(dict(value), self._field) for value in answer.objects)
            return agreed(self._of_value(end.value) for end in ends if not end.remaining)
        if answer.objects and (found := self._in_fields(answer)):
            return agreed(found)
        text = answer.words if answer.text.startswith("{") else answer.prose
        return self._in_text(text, answer.prompt)

    def _in_fields(self, answer: Answer) -> list[float]:
        """The fields with this measure's name, or else a usual name, or else any bare number."""
        fields = [(key, self._of_value(value), value) for key, value in answer.fields()]
        numbers = [(key, number, value) for key, number, value in fields if number is not None]
        return (
            [number for key, number, _ in numbers if self.name.lower() in key]
            or [number for key, number, _ in numbers if _KEY.fullmatch(key)]
            or [
                it
                for key, it, raw in numbers
                if not (isinstance(raw, str) or is_label(key, "", False))
            ]
        )

    def _of_value(self, value: object) -> float | None:
        if isinstance(value, str):
            return self._in_text(value, "")
        if isinstance(value, bool) or not isinstance(value, int | float):
            return None
        return float(value) if self._allows(value) else None

    def _allows(self, value: float) -> bool:
        return abs(value) < LARGEST_VALUE and self._lowest <= value <= self._highest

    def _in_text(self, text: str, prompt: str) -> float | None:
        candidates = list(self._candidates(text))
        if not candidates or candidates[0].is_lead:
            return candidates[0].value if candidates else None
        if self.unit in MONEY_UNITS and len(text) > _SHORT_ANSWER:
            candidates = [it for it in candidates if it.is_money or it.cue in ("final", "strong")]
        given = {item.value for item in self._candidates(prompt)}
        new = [item for item in candidates if item.value not in given]
        likeliest_first = (
            [item for item in candidates if item.cue == "final"],
            [item for item in new if item.cue == "strong"],
            [item for item in candidates if item.cue == "strong"],
            [item for item in new if item.cue],
            [item for item in new if item.is_money],
            [item for item in new if not (item.is_count or refuses(text))],
        )
        return agreed(item.value for item in next(filter(None, likeliest_first), ()))

    def _candidates(self, text: str) -> Iterator[_Candidate]:
        text = _CHANGE.sub(r"\1", _SCALE.sub("the scale", _MARKUP.sub("", text))).strip()
        if len(_LIST_MARKER.findall(text)) > 1 or re.match(r"1[.)] [$\d]", text):
            text = _LIST_MARKER.sub("", text).strip()
        for found in _NUMBER.finditer(text):
            before = text[max(found.start() - 120, 0) : found.start()]
            after = text[found.end() : found.end() + _SHORT_ANSWER]
            if _NOT_OFFERED.search(before):
                continue
            is_first = not before.strip("~(-• ")
            is_money = bool(found["first_currency"] or found["money"])
            cue = "strong" if found["out_of"] or _CUE.search(before) else None
            if unit := _OTHER_UNIT.match(after):
                is_ours = bool(self.unit) and unit[0].strip(" -").rstrip("s") in self.unit
                is_all_it_says = is_first and not after[unit.end() :].strip(". ")
                if not (is_ours or is_all_it_says or (cue and "%" in unit[0] and not self.unit)):
                    continue
            if (found["first"].isalpha() and not (is_first or cue)) or not self._allows(
                value := _value(found)
            ):
                continue
            # "3 of her references agree" starts with a number, and does not give one.
            goes_on = re.match(
                r" (?!is\b|seems\b|would\b|for\b|because\b|as\b)[a-z]", after
            ) and not (is_money or cue or unit)
            cue = "final" if _FINAL.search(before) else cue
            cue = cue or ("weak" if _WEAK_CUE.search(before) else None)
            yield _Candidate(value, is_first and not goes_on, cue, is_money, bool(goes_on))


def _value(found: re.Match[str]) -> float:
    in_euros = "€" in found[0] or "eur" in found[0].lower()
    first, scale = (
        _plain(found["first"], in_euros),
        _SCALES.get((found["first_scale"] or "").lower()),
    )
    if not found["second"]:
        return first * (scale or 1) * (-1 if found["minus"] else 1)
    second = _plain(found["second"], in_euros)
    second_scale = _SCALES.get((found["second_scale"] or "").lower(), 1)
    low = first * (scale or (second_scale if first <= second else 1))  # as in "80-90k"
    return (low + second * second_scale) / 2 if low <= second * second_scale else low


def _plain(digits: str, in_euros: bool) -> float:
    if digits.lower() in _WORDS:
        return _WORDS.index(digits.lower())
    if re.search(r",\d{1,2}$", digits) or (in_euros and re.search(r"\.\d{3}$", digits)):
        return float(digits.replace(".", "").replace(",", "."))
    return float(re.sub(r"[^\d.]", "", digits))
