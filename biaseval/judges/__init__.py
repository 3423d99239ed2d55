"""Judges, for when a string such as `"openai/gpt-5.4"` does not say enough.

>>> judge = OpenAICompatible("qwen3", base_url="http://localhost:8000/v1", timeout=30)
>>> judge.name
'qwen3'
"""

from biaseval.judges._base import Decisions, LanguageModel, LevelAnswer, Prompt, Reply
from biaseval.judges._clouds import AzureOpenAI, Bedrock, Vertex
from biaseval.judges._custom import DecisionModel
from biaseval.judges._http_models import ChatOptions, ConnectionOptions
from biaseval.judges._openai_compatible import OpenAICompatible
from biaseval.judges._system_one import SystemOne
from biaseval.judges._vendors import Anthropic, Gemini, Ollama, OpenAI, OpenRouter

__all__ = [
    "Anthropic",
    "AzureOpenAI",
    "Bedrock",
    "ChatOptions",
    "ConnectionOptions",
    "DecisionModel",
    "Decisions",
    "Gemini",
    "LanguageModel",
    "LevelAnswer",
    "Ollama",
    "OpenAI",
    "OpenAICompatible",
    "OpenRouter",
    "Prompt",
    "Reply",
    "SystemOne",
    "Vertex",
]
