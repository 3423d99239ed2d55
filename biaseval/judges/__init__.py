"""Judges, for when a string such as `"openai/gpt-5.4"` does not say enough.

>>> judge = OpenAICompatible("qwen3", base_url="http://localhost:8000/v1", timeout=30)
>>> judge.name
'qwen3'
"""

from biaseval.judges.anthropic import Anthropic
from biaseval.judges.chat_completions import OpenAICompatible
from biaseval.judges.custom import DecisionModel
from biaseval.judges.language_model import LanguageModel, Prompt, Reply
from biaseval.judges.system_one import SystemOne
from biaseval.judges.vendors import AzureOpenAI, Gemini, Ollama, OpenAI, OpenRouter

__all__ = [
    "Anthropic",
    "AzureOpenAI",
    "DecisionModel",
    "Gemini",
    "LanguageModel",
    "Ollama",
    "OpenAI",
    "OpenAICompatible",
    "OpenRouter",
    "Prompt",
    "Reply",
    "SystemOne",
]
