"""Who is told of each measurement that `assert_test` makes.

It has a module of its own, with no imports, because the pytest plugin loads it in every project.
"""

from collections.abc import Callable
from typing import Any

listeners: list[Callable[[Any], None]] = []
"""Each is called with a `BiasResult`, or with the error that took its place."""
