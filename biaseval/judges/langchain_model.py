"""A LangChain model as the judge."""

from functools import partial
from typing import Any

from biaseval.errors import JudgeError
from biaseval.judges.custom import UsersJudge
from biaseval.judges.language_model import LanguageModel, Prompt, Reply, finished_text
from biaseval.judges.messages import message_model, message_text, message_usage
from biaseval.usage import Meter, Usage

JUDGE_TAG = "biaseval:judge"


class LangChainModel(UsersJudge, LanguageModel):
    provider = "langchain"

    async def complete(self, prompt: Prompt, meter: Meter) -> Reply:
        try:
            message = await self._invoke(prompt)
        except JudgeError:
            meter.add(Usage(calls=1, cost=None))
            raise
        if not hasattr(message, "response_metadata"):  # a text model, or a chain with a parser
            meter.add(Usage(calls=1, cost=None))
            return Reply(finished_text(self.name, message, None), self.name)
        model = message_model(message, self.name)
        meter.add(message_usage(message, model))
        return Reply(message_text(self.name, message), model)

    async def _invoke(self, prompt: Prompt) -> Any:
        messages = [("system", prompt.system), ("human", prompt.user)]
        config = {"tags": [JUDGE_TAG, "nostream"]}  # nostream keeps it out of a graph's output
        # The blocking client is safe from any thread. The async one belongs to the first loop
        # that used it, which may be the application's, or closed.
        try:
            return await self._call(partial(self._target.invoke, messages, config))
        except JudgeError as error:
            if not isinstance(error.__cause__, NotImplementedError):
                raise
        return await self._call(partial(self._target.ainvoke, messages, config))
