"""Keeps a run under a spending cap, by setting money aside for every case in flight."""

import anyio

from biaseval.usage import Usage


class Budget:
    def __init__(self, cap: float) -> None:
        self._cap = cap
        self._spent = self._reserved = 0.0
        self._in_flight = 0
        self._worst_ratio: float | None = None
        """The most that a case has cost per dollar estimated. None until one has been paid for."""
        self._dearest = 0.0
        self._unknown = False
        self._settled = anyio.Event()

    async def reserve(self, estimate: Usage) -> float | None:
        """Wait until the case can be afforded and return the sum set aside, or None if it can't."""
        if not estimate.calls:
            return 0
        while not self._unknown:
            # Hidden reasoning can dwarf an estimate, so the first paid case goes alone.
            if self._worst_ratio is not None or not self._in_flight:
                sum_ = (estimate.cost or 0) * (self._worst_ratio or 1) or self._dearest
                if self._spent + self._reserved + sum_ <= self._cap:
                    self._reserved += sum_
                    self._in_flight += 1
                    return sum_
            if not self._in_flight:
                break
            await self._settled.wait()
        return None

    def settle(self, estimate: Usage, reserved: float, used: Usage, judged: bool) -> None:
        if not estimate.calls:
            return
        self._reserved -= reserved
        self._in_flight -= 1
        self._spent += reserved if used.cost is None else used.cost
        if judged and used.cost is None:
            self._unknown = True
        elif judged and used.cost is not None:  # a failure says nothing of what a verdict costs
            self._dearest = max(self._dearest, used.cost)
            ratio = used.cost / estimate.cost if estimate.cost else 0
            self._worst_ratio = max(self._worst_ratio or 0, ratio)
        self._settled.set()
        self._settled = anyio.Event()

    def why_stopped(self) -> str:
        if self._unknown:
            return (
                "The judge's cost is unknown, so the spending cap can't be kept. Give the judge "
                "prices=(input, output), in dollars per million tokens, or remove the cap."
            )
        return (
            f"The next case could pass the spending cap of ${self._cap:g} "
            f"(${self._spent:.4f} spent). Raise it to go on."
        )
