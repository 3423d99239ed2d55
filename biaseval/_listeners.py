"""Callbacks that hear of each row that `assert_test` judges.

This module has no imports of ours, because the pytest plugin loads it in every project.
"""

from collections.abc import Callable
from typing import Any

listeners: list[Callable[[Any], None]] = []
