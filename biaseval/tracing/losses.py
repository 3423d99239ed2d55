"""The answers that a goldens loop should have had and did not, so that its run can't pass."""

import gc
from typing import Protocol

from biaseval.text import counted


class OpenCall(Protocol):
    name: str

    @property
    def owes_answer(self) -> bool: ...

    def stop_streaming(self) -> None: ...


class Losses:
    def __init__(self) -> None:
        self.open: set[OpenCall] = set()
        self.raised: set[int] = set()
        """The goldens for which a call ended in an exception and no answer."""
        self.answered: set[int] = set()

    def settle(self) -> str | None:
        """Judge the open streams on what they gave, and say what is missing."""
        if any(call.owes_answer for call in self.open.copy()):
            gc.collect()  # a cancelled LangChain run ends only when it is collected
        calls = self.open.copy()
        owing = [call.name for call in calls if call.owes_answer]
        for call in calls:
            call.stop_streaming()
        self.open.clear()
        if owing:
            return (
                f"The loop ended with {counted(len(owing), 'judged call')} still running, in "
                f"{min(owing)}. Pass tasks to dataset.evaluate(), and wait for threads in the loop."
            )
        if lost := self.raised - self.answered:
            return (
                f"The application raised, and gave no answer, for {counted(len(lost), 'golden')}. "
                f"The first was golden {min(lost) + 1:,}."
            )
        return None
