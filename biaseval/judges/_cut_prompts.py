"""Notices, from a reply's token count, that a server dropped part of the prompt with no error."""

import re

from biaseval._util.text import estimate_tokens
from biaseval.errors import JudgeTooLongError

# Some servers fill the context, and then count exactly its size or one less.
_FULL = {2**power - spare: 2**power for power in range(11, 16) for spare in (0, 1)}
# Ollama keeps half of it, and half of the four or five tokens that it always keeps.
_HALVED = {
    size // 2 + kept: size
    for step in (1000, 1024)
    for size in range(2 * step, 65 * step, step)
    for kept in (2, 3)
}
_USUAL_SIZES = (4096, 8192, 16384, 32768)
_PLAIN_WORD = re.compile(r"\b[A-Za-z][a-z]{0,14}\b ?")


class CutDetector:
    """Checks one judge's token counts. A whole prompt can have a cut's count by chance."""

    def __init__(self, judge: str, *, self_hosted: bool) -> None:
        self._judge = judge
        self._self_hosted = self_hosted
        self._last_cut: int | None = None

    def check(self, prompt: str, counted: int) -> None:
        """Raise `JudgeTooLongError` if the server may have cut `prompt` to `counted` tokens."""
        size = _FULL.get(counted) or _HALVED.get(counted)
        if size and (counted == self._last_cut or self._is_too_few(prompt, counted, size)):
            self._last_cut = counted
            is_certain = counted < estimate_tokens(prompt) * 0.45
            what = f"{self._judge} read only {counted:,} tokens of the prompt"
            raise context_error(what, size if is_certain else None)

    def _is_too_few(self, prompt: str, counted: int, size: int) -> bool:
        length = len(prompt.encode(errors="replace"))
        if self._self_hosted and size in _USUAL_SIZES and counted in _HALVED:
            return length > counted  # a needless split costs nothing here
        # Plain words take three bytes a token or more. Digits and rare scripts can take only one.
        plain = sum(map(len, _PLAIN_WORD.findall(prompt)))
        return counted < (length - plain + plain // 3) * (0.65 if counted in _FULL else 0.5)


def context_error(what: str, context_tokens: int | None) -> JudgeTooLongError:
    error = JudgeTooLongError(
        f"{what}. Give the server a larger context, or set context_tokens to its size."
    )
    error.context_tokens = context_tokens
    return error
