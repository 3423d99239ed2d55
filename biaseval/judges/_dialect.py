"""Which request fields a server accepts, learnt from its rejections and not from model names."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, Self

from biaseval._http.faults import Fault

OutputFormat = Literal["schema", "json", "text"]

_CAP_NAMES = ("max_tokens", "max_completion_tokens")
_FORMAT_FIELDS = ("response_format", "output_config")
_FORMAT_WORDS = re.compile(
    r"response[_ ]format|output[_ ](config|format)|json[_ ](schema|object|mode)"
    r"|structured output|response_schema|grammar",
    re.I,
)
_SYSTEM_ROLE = re.compile(
    r"system (role|message|prompt)s? (is |are )?not|not support\w* '?system|developer instruction"
    r"|roles must alternate",
    re.I,
)
_CAP_TOO_HIGH = re.compile(
    r"too (large|high|big)|at most|maximum|less than|exceed|range|[<>]", re.I
)
_REPLY_ROOM = re.compile("in the completion|max_new_tokens")
_NO_ROUTE = re.compile("no endpoints .*requested parameters", re.I)


@dataclass(frozen=True, slots=True)
class Dialect:
    """How to word requests for one server."""

    cap_names: tuple[str, ...]
    """Spellings of the token cap still worth trying, the current one first."""
    formats: tuple[OutputFormat, ...]
    """Ways of asking for JSON still worth trying, the current one first."""
    cap_required: bool = False
    highest_cap: int | None = None
    system_role: bool = True
    dropped: frozenset[str] = frozenset()
    essential: frozenset[str] = frozenset({"model", "messages", "system"})
    """Fields that are never dropped, in whole or in part."""
    strict_routing: bool = False
    """Ask a router for only the upstreams that support every field."""

    def cap(self, wanted: int) -> dict[str, int]:
        return {name: min(wanted, self.highest_cap or wanted) for name in self.cap_names[:1]}

    def with_plainer_format(self) -> Self | None:
        return replace(self, formats=self.formats[1:]) if len(self.formats) > 1 else None

    def adapted(self, fault: Fault, sent: Collection[str], cap: int) -> Self | None:
        """A dialect without what `fault` objects to, or None if it objects to something else."""
        optional = [name for name in sent if name.partition(".")[0] not in self.essential]
        field = _field_named(fault, optional)
        if _NO_ROUTE.search(fault.message):
            return self._with_fewer_demands(sent)
        if fault.is_too_long:
            # Some servers count the room kept for the reply against the context.
            blames_cap = field in _CAP_NAMES or _REPLY_ROOM.search(fault.message)
            can_drop = self.cap_names and not self.cap_required
            return replace(self, cap_names=()) if blames_cap and can_drop else None
        # A few servers reject the field with a 500. Vaguer words in one may be a passing fault.
        hints_at_format = (
            not field and not fault.is_transient and _FORMAT_WORDS.search(fault.message)
        )
        if field in _FORMAT_FIELDS or hints_at_format:
            return self.with_plainer_format()
        if self.system_role and _SYSTEM_ROLE.search(fault.message):
            return replace(self, system_role=False)
        if fault.is_transient:
            return None
        if field is None:
            is_no_router = self.strict_routing and _field_named(fault, ["provider"])
            return replace(self, strict_routing=False) if is_no_router else None
        if field in _CAP_NAMES:
            return self._with_other_cap(fault, cap)
        return replace(self, dropped=self.dropped | {field})

    def _with_fewer_demands(self, sent: Collection[str]) -> Self | None:
        """OpenRouter names no field. If the user asks for strict routing too, our fields go."""
        if self.strict_routing:
            return replace(self, strict_routing=False)
        if "temperature" in sent:
            return replace(self, dropped=self.dropped | {"temperature"})
        return self.with_plainer_format()

    def _with_other_cap(self, fault: Fault, wanted: int) -> Self | None:
        sent = min(wanted, self.highest_cap or wanted)
        limits = [int(number) for number in re.findall(r"(?<![\w.-])\d{3,7}\b", fault.message)]
        lower = [limit for limit in limits if limit < sent]
        if lower and _CAP_TOO_HIGH.search(fault.message):
            return replace(self, highest_cap=max(lower))
        if self.cap_required or not self.cap_names:
            return None
        return replace(self, cap_names=self.cap_names[1:])


def _field_named(fault: Fault, fields: list[str]) -> str | None:
    """The request field that the server names, or names first. Nested ones are listed first."""
    if fault.param in fields:
        return fault.param
    if fault.param and (root := re.split(r"[.\[]", fault.param)[0]) in fields:
        return root
    mentions = [re.search(rf"\b{re.escape(field)}\b", fault.message) for field in fields]
    found = [mention for mention in mentions if mention]
    return min(found, key=lambda mention: mention.start())[0] if found else None
