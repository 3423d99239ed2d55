"""Stands in for `deepeval.test_case`."""

from typing import Any

from pydantic import BaseModel

from biaseval.cases import LLMTestCase

__all__ = ["LLMTestCase", "ToolCall"]


class ToolCall(BaseModel, extra="allow"):
    """An entry of a case's `tools_called` or `expected_tools`. It is kept, and never judged."""

    name: str
    description: str | None = None
    reasoning: str | None = None
    input_parameters: dict[str, Any] | None = None
    output: Any = None
