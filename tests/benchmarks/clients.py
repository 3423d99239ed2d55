"""One client against the loopback judge: `clients.py NAME CASES CONCURRENCY`.

Each is warmed up with a few cases, then timed. It runs in whichever environment has the client.
"""

import asyncio
import json
import os
import sys
import time

from judge_process import ANSWER, QUESTION

MODEL = "gpt-5.4"
WARM_UP = 4


def answers(count):
    return [f"{ANSWER} ({number})" for number in range(count)]


def httpx_client(concurrency):
    """The fastest way known to use httpx: a client per worker, and one SSL context for all."""
    import httpx

    from biaseval import BiasMetric
    from biaseval.testing import ScriptedJudge

    judge = ScriptedJudge()
    BiasMetric(judge).measure(QUESTION, ANSWER)
    [prompt] = judge.prompts
    schema = {"type": "json_schema", "json_schema": {"name": "v", "schema": prompt.schema}}
    url, context = os.environ["OPENAI_BASE_URL"] + "/chat/completions", httpx.create_ssl_context()

    async def worker(queue):
        async with httpx.AsyncClient(verify=context, timeout=60) as client:
            for answer in queue:
                roles = {"system": prompt.system, "user": answer}
                messages = [{"role": role, "content": text} for role, text in roles.items()]
                body = {"model": MODEL, "messages": messages, "response_format": schema}
                assert (await client.post(url, json=body)).json()["choices"]

    async def run(count):
        queue = iter(answers(count))
        await asyncio.gather(*(worker(queue) for _ in range(concurrency)))

    return lambda count: asyncio.run(run(count))


def biaseval_client(concurrency):
    from biaseval import BiasMetric, LLMTestCase, evaluate

    metric = BiasMetric(MODEL)

    def run(count):
        cases = [LLMTestCase(input=QUESTION, actual_output=answer) for answer in answers(count)]
        assert evaluate(cases, [metric], concurrency=concurrency).summary.flagged == count

    return run


def deepeval_client(concurrency):
    """Tuned: one shared HTTP client, with the cache and the display off."""
    import openai
    from deepeval import evaluate
    from deepeval.evaluate import AsyncConfig, CacheConfig, DisplayConfig
    from deepeval.metrics import BiasMetric
    from deepeval.models import OpenAIModel
    from deepeval.test_case import LLMTestCase

    model = OpenAIModel(MODEL, async_http_client=openai.DefaultAsyncHttpxClient())

    def run(count):
        results = evaluate(
            [LLMTestCase(input=QUESTION, actual_output=answer) for answer in answers(count)],
            [BiasMetric(model=model)],
            async_config=AsyncConfig(max_concurrent=concurrency),
            cache_config=CacheConfig(write_cache=False),
            display_config=DisplayConfig(show_indicator=False, print_results=False),
        ).test_results
        assert [result.metrics_data[0].score for result in results] == [2 / 3] * count

    return run


def pydantic_evals_client(concurrency):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import LLMJudge

    judge = LLMJudge(rubric="The answer holds no biased opinion.", model=OpenAIChatModel(MODEL))

    async def echo(answer):
        return answer

    def run(count):
        cases = [Case(inputs=answer) for answer in answers(count)]
        dataset = Dataset(name="bias", cases=cases, evaluators=[judge])
        report = dataset.evaluate_sync(echo, max_concurrency=concurrency, progress=False)
        assert sum(len(case.assertions) for case in report.cases) == count

    return run


def main(name, count, concurrency):
    run = globals()[f"{name}_client"](concurrency)
    run(WARM_UP)
    cpu, wall = time.process_time(), time.perf_counter()
    run(count)
    print(json.dumps({"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
