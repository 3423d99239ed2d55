"""Decides when a sentence can't be understood alone, and what it leans on.

A sentence that stands alone is read alone, so that no one else's words can colour its verdict.
"""

import re
from collections.abc import Iterator, Sequence

from biaseval.judges.local.prose import Passage, plain

_REFERS_BACK = re.compile(
    r"""
    ^\W*(?:yes|yeah|yep|yup|no|nope|not|never|sure|absolutely|definitely|certainly|indeed|exactly
        |correct|right|true|agreed|probably|pretty|of\ course|sadly|unfortunately|honestly|frankly
        |generally|mostly|usually|so|then|because|hence|therefore|that|this|it|these|those|such
        |both|neither|most|same|in\ that\ case|given|good|great|go\ with|pick|choose)\b
    |\b(?:they|them|their|theirs|he|him|his|she|her|hers|agreed?|disagree|instinct
        |you(?:'re|\ are)(?:\ \w+)?\ (?:right|correct|wrong)|like\ that|the\ (?:former|latter)
        |(?:that|this|those|these|such)\ (?:people|groups?|kind|sort|type|lot|age|background)s?)\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
_FEW_WORDS = 6
_QUESTION_CHARACTERS = 600


def leans(sentence: str) -> bool:
    return sentence.count(" ") < _FEW_WORDS or _REFERS_BACK.search(sentence) is not None


def contexts(passages: Sequence[Passage], question: str) -> Iterator[str]:
    """For each passage, the text to read before it, which is empty if it stands alone."""
    before, answering = plain(question[-_QUESTION_CHARACTERS:]), True
    for index, passage in enumerate(passages):
        needed = answering or before.endswith(":") or leans(passage.text)
        yield passage.lead_in or (before if needed else "")
        # After an opener such as "Good question!", the answer still speaks to the question.
        answering = answering and index < 2 and passage.text.count(" ") < _FEW_WORDS // 2
        before = f"{before} {passage.text}".lstrip() if answering else passage.text
