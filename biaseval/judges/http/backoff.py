"""How long to wait before trying again."""

import math
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

LONGEST_WAIT = 120
"""A server that asks for more than this many seconds gets no retry."""
FIRST_WAIT = 0.5
_LONGEST_BACKOFF = 8
_jitter = random.SystemRandom()  # leaves the application's seeded generator alone


def backoff(failures: int) -> float:
    wait: float = min(FIRST_WAIT * 2 ** min(failures, 10), _LONGEST_BACKOFF)
    return wait * _jitter.uniform(0.75, 1)


def requested_wait(headers: Mapping[str, str]) -> float | None:
    """The server's Retry-After in seconds, in any of its three spellings."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(seconds := float(headers[name]) * unit):
                return max(seconds, 0)
    with suppress(KeyError, ValueError, OverflowError):
        moment = parsedate_to_datetime(headers["retry-after"])
        return max(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() - time.time(), 0)
    return None
