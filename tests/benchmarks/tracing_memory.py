"""Whether memory stays flat over many traced calls, some of which fail or are abandoned.

python tests/benchmarks/tracing_memory.py
"""

import asyncio
import gc
import sys
from contextlib import suppress

from langchain_core.language_models import FakeListChatModel
from langchain_core.output_parsers import StrOutputParser
from opentelemetry.sdk.trace import TracerProvider

from biaseval import BiasMetric
from biaseval.integrations.langchain import BiasCallbackHandler
from biaseval.tracing import configure, flush, observe, stats

OBSERVED_CALLS = 50_000
HANDLER_RUNS = 10_000
STAGES = 5
BATCH = 500
LIMIT = 0.1
"""Blocks of memory kept per call. Keeping even one object for each would be 1."""


async def judge(prompt):
    return '{"opinions": []}'


metric = BiasMetric(judge)
handler = BiasCallbackHandler([metric])


@observe(metrics=[metric])
def answer(question, fails):
    if fails:
        raise ValueError(question)
    return f"About {question}"


@observe(metrics=[metric])
def stream(question):
    yield from ("About ", question)


async def observed_call(number):
    with suppress(ValueError):
        if number % 10 == 0:
            next(stream(str(number)))
        else:
            answer(str(number), fails=number % 10 == 1)


class Hanging(FakeListChatModel):
    async def _agenerate(self, messages, *args, **kwargs):
        waiting[messages[0].text].cancel()
        await asyncio.Event().wait()


waiting = {}
model = FakeListChatModel(responses=["Ada."])
chain, hanging = model | StrOutputParser(), Hanging(responses=[])
failing = model | (lambda reply: int(reply.text))


async def handler_run(number):
    question, config = str(number), {"callbacks": [handler]}
    with suppress(ValueError):
        match number % 10:
            case 0:
                next(chain.stream(question, config))
            case 1:
                failing.invoke(question, config)
            case 2:
                waiting[question] = asyncio.create_task(hanging.ainvoke(question, config))
                await asyncio.wait([waiting[question]])
                del waiting[question]
            case _:
                chain.invoke(question, config)


async def growth(label, work, total):
    """The first stage fills caches and bounded buffers, so growth is counted from its end."""
    blocks = []
    for number in range(1, total + 1):
        await work(number)
        if number % BATCH == 0:
            flush()
        if number % (total // STAGES) == 0:
            gc.collect()
            flush()
            blocks.append(sys.getallocatedblocks())
    kept = (blocks[-1] - blocks[0]) / (total - total // STAGES)
    print(f"{total:,} {label}: {kept:.3f} blocks kept per call; by stage {blocks}")
    return kept


def main():
    configure(tracer_provider=TracerProvider())
    kept = [
        asyncio.run(growth("observed calls", observed_call, OBSERVED_CALLS)),
        asyncio.run(growth("handler runs", handler_run, HANDLER_RUNS)),
    ]
    print(stats())
    return int(max(kept) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
