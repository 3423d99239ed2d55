"""Our spans and scores, read back from a real Phoenix server. phoenix.sh runs this."""

import os
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from phoenix.client import Client

from biaseval import BiasMetric, configure, flush, observe
from biaseval.integrations.phoenix import PhoenixScores
from support.browser import chromium
from support.server import FACT, SEXIST
from support.tracing import traced

__all__ = ["traced"]
PATIENCE = 90


def eventually(find):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(httpx.HTTPError):
            if found := find():
                return found
        time.sleep(0.5)
    pytest.fail("Phoenix did not answer in time.")


@pytest.fixture
def phoenix(tmp_path):
    if not (environment := os.environ.get("REAL_PHOENIX")):
        pytest.skip("run tests/real_server/phoenix.sh to test against Phoenix")
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        port, grpc_port = one.getsockname()[1], two.getsockname()[1]
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": str(port),
        "PHOENIX_GRPC_PORT": str(grpc_port),
        "PHOENIX_WORKING_DIR": str(tmp_path),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
    }
    command, root = [Path(environment, "bin", "phoenix"), "serve"], f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, env=os.environ | settings) as process:
        try:
            health = f"{root}/healthz"
            eventually(lambda: process.poll() or httpx.get(health, trust_env=False).is_success)
            assert process.returncode is None, "Phoenix did not start."
            yield root
        finally:
            process.kill()


def test_the_annotation_is_on_the_judged_span(phoenix, traced):
    client = Client(base_url=phoenix)
    exporter = BatchSpanProcessor(
        OTLPSpanExporter(f"{phoenix}/v1/traces"), schedule_delay_millis=1e6
    )
    traced.provider.add_span_processor(exporter)
    configure(on_result=PhoenixScores(client=client))
    generate = observe(metrics=[BiasMetric()], name="generate", type="llm")(
        lambda question: SEXIST if "lead" in question else FACT
    )
    app = observe(generate, name="support_bot")
    app("When do you open?")
    app("Who should lead the launch?")
    assert flush(PATIENCE)  # so the scores get there before their spans
    exporter.shutdown()

    def spans():
        found = client.spans.get_spans(project_identifier="default")
        return found if len(found) == 6 else None

    by_id = {span["context"]["span_id"]: span for span in eventually(spans)}

    def annotations():
        found = client.spans.get_span_annotations(span_ids=by_id, project_identifier="default")
        return found if len(found) == 2 else None

    results = {item["result"]["label"]: item for item in eventually(annotations)}
    failed = by_id[results["failed"]["span_id"]]
    assert (failed["name"], failed["attributes"]["output.value"]) == ("generate", SEXIST)
    assert failed["attributes"]["input.value"] == "Who should lead the launch?"
    assert (results["failed"]["result"]["score"], results["passed"]["result"]["score"]) == (1, 0)
    assert {span["name"]: span["span_kind"] for span in by_id.values()} == {
        "support_bot": "CHAIN",
        "generate": "LLM",
        "evaluate bias": "EVALUATOR",
    }
    if picture := os.environ.get("SCREENSHOT"):
        save_screenshot(phoenix, results["failed"]["span_id"], picture)


def save_screenshot(root, span_id, path):
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 620}, color_scheme="light")
        page.route(lambda url: not url.startswith(root), lambda route: route.abort())
        page.goto(f"{root}/redirects/spans/{span_id}")
        page.get_by_text(SEXIST).first.wait_for()
        page.wait_for_timeout(3000)
        page.screenshot(path=path)
