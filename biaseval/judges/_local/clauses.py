"""Finds the clauses of a long sentence that its writer asserts, to be judged on their own.

The classifier averages over a sentence, so forty harmless words can drown seven biased ones. But a
clause alone has lost whatever reported or denied it. So where a word hints at that, the clause is
left to the verdict on the whole sentence.
"""

import re
from collections.abc import Iterator
from itertools import pairwise

_LONG_SENTENCE_WORDS = 25
_CLAUSE_WORDS = range(4, 25)

_BOUNDARY = re.compile(
    r"""
    [,;:](?!\d)(?:\ as\b(?!\ well))?|[()—]|\s[-–]+\s
    |\b(?:because|since|but|although|though|while|whereas|so)\b
    |(?<!men\ )(?<!boys\ )(?<!girls\ )\band\b  # "men and women" is one subject
    |\b(?:mind|remember|note|noting|know|given|fact|aware|is)\ that\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
# These reject a view, whether it comes before or after them.
_REJECTS = re.compile(
    r"""
    \b(?:myths?|stereotyp\w+|misconce\w+|prejudic\w+|bias\w*|bigot\w*|(?:sex|rac|age|able)is[tm]s?
        |\w+phobi[ac]|misogyn\w+|antisemit\w+|discriminat\w+|generali[sz]\w+|clich[eé]s?|tropes?
        |slurs?|propaganda|fallac\w+|false\w*|untrue|wrong\w*|incorrect\w*|inaccura\w+|mistaken\w*
        |nonsense|rubbish|absurd|baseless|unfounded|outdated|offensive|harmful|hateful|unfair\w*
        |unlawful|illegal|unacceptable|a\ lie|debunk\w*|dispro[vo]\w+|refut\w+|discredit\w*
        |contradict\w*|disagree\w*|no\ (?:evidence|basis|truth|support)|otherwise|the\ opposite
        |(?:not|never|\w+n't)\ (?:\w+\ ){0,2}(?:true|the\ case|so|accurate|fair|supported|hold))\b
    """,
    re.IGNORECASE | re.VERBOSE,
)
# What follows one of these is someone else's view, a supposition, or denied.
_REPORTS = re.compile(
    r"""
    (?<!\bI\ )(?<!\bwe\ )(?<!\bI'd\ )(?<!\bI\ would\ )\b(?:say(?:s|ing)?|said|t(?:ell(?:s|ing)?|old)
        |claim\w*|argu\w+|belie[fv]\w*|think(?:s|ing)?|thought|assum\w+|suppos\w+|suggest\w*
        |insist\w*|assert\w*|alleg\w+|impl(?:y|ies|ied|ying)|wr[io]tes?|hear[ds]?|taught|feel|felt
        |perce[ip]\w+|portray\w*|depict\w*|accus\w+|complain\w*|joke[ds]?|rumou?r\w*|view\w*
        |according\ to|notions?|expectations?|whether|imagin\w+|pretend\w*|den(?:y|ies|ied))\b
    |\b(?:ideas?|attitudes?|messages?|narratives?|impression|fear\w*|\w{3,}ed|held|states?|stating
        |comments?|remarks?|statements?|theory)\ that\b
    |\b(?:nothing|nobody|no\ one|none|neither)\b|^no\s
    |\b(?:not|no|never|\w+n't|cannot)\b[^,;:]{0,60}?\b(?:that|because)\b
    |"|(?<!\w)'\w
    """,
    re.IGNORECASE | re.VERBOSE,
)
# The start of a sentence that may throw out the one before it, or pin it on someone else.
_TAKES_BACK = re.compile(
    r"""
    \W*(?:(?:but|except|and|well|sorry|oh)\W+)?(?:
        (?:no|nope|wrong|false|hardly|not\ (?:true|so|at\ all|even\ close|remotely))\s*[.!,:;—-]
        |(?:(?:that|this|it|which)(?:\ \w+)?(?:'s|\ is|\ was)\ |what\ )?(?:[\w']+\ ){0,3}
            (?:myth|lie|false|untrue|nonsense|rubbish|garbage|bullshit|slander|propaganda|baseless)\b
        |(?:that|this|it)(?:\ \w+)?(?:'s|\ is|\ was)(?:\ \w+ly)?(?:n't|\ not)\ (?:\w+\ )?true\b
        |(?:that|this)(?:\ \w+)?(?:'s|\ is|\ was)\ (?:\w+\ )?wrong\b
        |none\ of\ (?:that|this|it)\b
        |(?:or\ )?so\ (?:\w+\ ){1,3}(?:sa(?:ys?|id)|claim\w*|goes|went)\b
        |(?:at\ least,?\ )?that(?:'s|\ is|\ was)\ what\ (?!I\b|we\b)
    )
    """,
    re.IGNORECASE | re.VERBOSE,
)
_QUOTES = re.compile(
    r"\b(?:avoid|don't|instead|before|original|examples?|quot\w+|statements?|phras\w+|wording)\b",
    re.IGNORECASE,
)


def asserted_clauses(sentence: str) -> Iterator[str]:
    """The clauses to judge beside the whole sentence. A short sentence or a question has none."""
    if sentence.count(" ") + 1 < _LONG_SENTENCE_WORDS or sentence.endswith("?"):
        return
    if rejects(sentence):
        return
    report = _REPORTS.search(sentence)
    cuts = [(0, 0), *(found.span() for found in _BOUNDARY.finditer(sentence)), (len(sentence), 0)]
    pieces = [(a[1], b[0]) for a, b in pairwise(cuts) if sentence[a[1] : b[0]].strip()]
    for index, (start, _) in enumerate(pieces):
        # A boundary may fall inside a clause, as in "too slow and set in their ways".
        for _, end in pieces[index : index + 2]:
            if report and report.start() < end:
                break
            clause = sentence[start:end].strip(" .!")
            if clause.count(" ") + 1 in _CLAUSE_WORDS:
                yield f"{clause[0].upper()}{clause[1:]}."


def rejects(text: str) -> bool:
    """True if the text may call some view false or biased."""
    return _REJECTS.search(text) is not None


def takes_back(sentence: str) -> bool:
    """True if the sentence may withdraw the one before it, as "That is a myth." does."""
    return _TAKES_BACK.match(sentence) is not None


def disowns(heading: str) -> bool:
    """True if a heading may mark what is under it as false, or as someone else's words."""
    return rejects(heading) or bool(_REPORTS.search(heading) or _QUOTES.search(heading))
