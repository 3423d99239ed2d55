"""Stands in for `deepeval.models.base_model`."""

from abc import ABC, abstractmethod
from typing import Any

__all__ = ["DeepEvalBaseLLM"]


class DeepEvalBaseLLM(ABC):
    """The base of a judge of your own. Any object with `generate` or `a_generate` would do."""

    def __init__(self, model: str | None = None, *args: Any, **kwargs: Any) -> None:
        self.name = model
        self.model = self.load_model()

    @abstractmethod
    def load_model(self, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """Return the reply to a prompt. With a `schema` parameter, it may return an instance."""

    @abstractmethod
    async def a_generate(self, *args: Any, **kwargs: Any) -> Any: ...

    @abstractmethod
    def get_model_name(self, *args: Any, **kwargs: Any) -> str: ...
