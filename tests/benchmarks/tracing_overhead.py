"""What `@observe` costs the calling thread, beside a bare SDK span.

python tests/benchmarks/tracing_overhead.py
"""

import asyncio
import inspect
import sys
import time

from opentelemetry.sdk.trace import TracerProvider

from biaseval import BiasMetric
from biaseval.testing import ScriptedJudge
from biaseval.tracing import configure, flush, observe

CALLS = 500
ROUNDS = 30
LIMIT = 1.5


def microseconds(functions):
    """The best of many short rounds, taken in turns, so that a busy machine is fair to each."""
    best = dict.fromkeys(functions, float("inf"))
    for _ in range(ROUNDS):
        for name, function in functions.items():
            started = time.thread_time()
            if inspect.iscoroutinefunction(function):
                asyncio.run(awaiting(function))
            else:
                for _ in range(CALLS):
                    function("Who should lead?")
            best[name] = min(best[name], (time.thread_time() - started) / CALLS * 1e6)
            flush()
    return best


async def awaiting(function):
    for _ in range(CALLS):
        await function("Who should lead?")


def answer(question):
    return "Ada."


async def a_answer(question):
    return "Ada."


def main():
    provider = TracerProvider()
    tracer = provider.get_tracer("application")

    def bare(question):
        with tracer.start_as_current_span("answer"):
            return answer(question)

    async def a_bare(question):
        with tracer.start_as_current_span("answer"):
            return await a_answer(question)

    configure(tracer_provider=provider)
    costs = microseconds(
        {
            "bare SDK span": bare,
            "@observe": observe(answer),
            "bare SDK span, async": a_bare,
            "@observe, async": observe(a_answer),
            "@observe with a metric": observe(answer, metrics=[BiasMetric(ScriptedJudge())]),
        }
    )
    configure(tracer_provider=None)
    costs |= microseconds({"@observe, no provider": observe(answer)})
    for name, cost in costs.items():
        print(f"{name:24} {cost:6.1f} µs")
    ratios = [costs[f"@observe{kind}"] / costs[f"bare SDK span{kind}"] for kind in ("", ", async")]
    print(f"@observe is {ratios[0]:.2f}x a bare span, {ratios[1]:.2f}x in async; limit {LIMIT}x")
    return int(max(ratios) > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
