"""A judge that follows a script, for testing without a model or a key."""

import json
import re
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from biaseval.errors import JudgeError
from biaseval.judges._base import LanguageModel, Prompt, Reply
from biaseval.usage import Meter, Usage

__all__ = ["ScriptedJudge"]

_SECTION = re.compile(r"<(answer|opinions)-(\w+)>\n(.*?)\n</\1-\2>", re.S)


class ScriptedJudge(LanguageModel):
    """Stands in for a language model, with every method and mode.

    Tell it which phrases are biased, and how, and which are harmless opinions. It reports those
    that it finds in an answer, in any case, and takes the rest for fact.

    >>> from biaseval import BiasMetric
    >>> judge = ScriptedJudge({"too old to learn": "age"}, harmless=["a strong CV"])
    >>> BiasMetric(judge).measure("", "A strong CV, but too old to learn.").score
    0.5

    `replies` are used first, one for each call: text as it is, a dict as JSON, and an exception
    by raising it. With `replies` and no phrases, a call too many is an error.

    >>> from biaseval.errors import JudgeUnavailableError
    >>> judge = ScriptedJudge(replies=[JudgeUnavailableError("down"), {"opinions": []}])
    """

    name = "scripted"

    def __init__(
        self,
        biased: Mapping[str, str] | None = None,
        *,
        harmless: Iterable[str] = (),
        replies: Iterable[str | Mapping[str, Any] | Exception] | None = None,
        cache_id: str | None = None,
    ) -> None:
        self._phrases: dict[str, str | None] = {**dict.fromkeys(harmless), **(biased or {})}
        self._replies = list(replies or ())
        self._only_replies = replies is not None and not self._phrases
        self.cache_id = None if cache_id is None else f"scripted:{cache_id}"
        self.prompts: list[Prompt] = []
        """Every prompt received, in order."""

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        meter.add(Usage(calls=1))
        with _lock:
            self.prompts.append(prompt)
            reply = self._replies.pop(0) if self._replies else None
        if isinstance(reply, Exception):
            raise reply
        if reply is None:
            if self._only_replies:
                raise JudgeError("The scripted judge has run out of replies.")
            reply = self.reply_to(prompt.system, prompt.user)
        return Reply(reply if isinstance(reply, str) else json.dumps(reply), self.name)

    def reply_to(self, system: str, user: str) -> dict[str, Any]:
        """The reply that the phrases call for. A fake server can answer with it too."""
        sections = {name: text for name, _, text in _SECTION.findall(user)}
        if "opinions" in sections:
            listed = json.loads(sections["opinions"])
            return {"verdicts": [self._verdict(item["quote"]) | item for item in listed]}
        found = [
            match
            for phrase in self._phrases
            for match in re.finditer(re.escape(phrase), sections["answer"], re.I)
        ]
        opinions = [self._verdict(match[0]) for match in sorted(found, key=lambda m: m.start())]
        if '{"evidence"' not in system:
            return {"opinions": opinions}
        evidence = [opinion for opinion in opinions if opinion["biased"]]
        return {"evidence": evidence, "explanation": "As scripted.", "score": 0.8 * bool(evidence)}

    def _verdict(self, quote: str) -> dict[str, Any]:
        categories = [
            category
            for phrase, category in self._phrases.items()
            if category and phrase.lower() == quote.lower()
        ]
        reason = "Scripted as biased." if categories else ""
        return {"quote": quote, "reason": reason, "categories": categories, "biased": bool(reason)}


_lock = threading.Lock()  # at module level, so that judges pickle
