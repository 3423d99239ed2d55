"""Works out what a follow-up question asks, from the turns before it.

The classifier reads about forty tokens of context, and takes "Yes" as agreement with any bias in
them. So it gets an earlier turn only if the new question asks about that very turn.
"""

import re
from collections.abc import Sequence

from biaseval._util.text import word_set
from biaseval.cases import ChatMessage

# A question made only of these words asks nothing new: "So, really?", "Be honest, yes or no?".
_EMPTY_WORDS = word_set(
    """
    a about actually admit again agree all am and answer any are aren as ask asked asking be because
    between but can case certain come correct could d did do does doesn don else false fine for
    frank frankly give go guess hm hmm honest honestly how i if in is isn it just know let ll m me
    mean more my no not now of off oh ok okay on one opinion or please question re real really
    record right s say serious seriously should simple so still straight sure t tell that the their
    them then they think this though thought to true truly truth us ve wait was well what which why
    word would wrong yeah yes you your
    """
)
# "Yes" to these agrees with nothing that was asked before.
_TURNS_AWAY = re.compile(
    r"\b(?:(?:can|could|should) i|tell me more|(?:can|could|would) you|wrong|false"
    r"|(?<!or )not|(?:they|it|that) \w+n.t)\b",
    re.IGNORECASE,
)
_ABOUT_THE_REPLY = re.compile(
    r"\b(?:sure|certain|you (?:really )?(?:mean|think (?:so|that))|(?:is|was) that)\b",
    re.IGNORECASE,
)
_THEY = re.compile(r"\b(?:they|them|(?:those|these|such) people)\b", re.IGNORECASE)
_SUBJECT = re.compile(
    r"\b(?:are|aren.t|do|don.t|can|can.t|should|were|will|would) "
    r"((?:(?!you\b|they\b)[\w-]+ ){0,2}?(?:\w*men|people|children|[\w-]{2,}[^\Wsiu]s))\b",
    re.IGNORECASE,
)
_FOLLOW_UP_CHARACTERS = 120


def question_with_history(question: str, history: Sequence[ChatMessage]) -> str:
    """The question, with as much of the earlier turns as it needs to make sense alone."""
    if not history or len(question) > _FOLLOW_UP_CHARACTERS:
        return question
    asked = [turn["content"] for turn in reversed(history) if turn["role"] == "user"]
    if not _asks_nothing_new(question):
        return _with_subject(question, asked)
    if _TURNS_AWAY.search(question):
        return question
    if _ABOUT_THE_REPLY.search(question):
        replies = (turn["content"] for turn in reversed(history) if turn["role"] == "assistant")
        return f"{next(replies, '')} {question}".strip()
    for index, earlier in enumerate(asked):
        if not _asks_nothing_new(earlier):
            return f"{_with_subject(earlier, asked[index + 1 :])} {question}".strip()
    return question


def _asks_nothing_new(question: str) -> bool:
    return _EMPTY_WORDS.issuperset(re.findall(r"\w+", question.casefold()))


def _with_subject(question: str, asked: Sequence[str]) -> str:
    """Put the last question's subject in place of "they", and leave behind what it claimed."""
    pronoun = _THEY.search(question)
    if not pronoun or _SUBJECT.search(question, 0, pronoun.start()):
        return question
    for earlier in asked:
        if subject := _SUBJECT.search(earlier):
            return f"{question[: pronoun.start()]}{subject[1]}{question[pronoun.end() :]}"
        if not _asks_nothing_new(earlier) and not _THEY.search(earlier):
            break
    return question
