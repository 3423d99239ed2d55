import logging

import pytest
from monitoring.helpers import alerted, at, keep, row, suite

from biaseval import ConfigurationError
from biaseval.monitoring import Monitor
from support.server import Response


def check(store, hook, hours):
    return Monitor(suite(), store, webhook=hook and hook.url).check(at(hours))


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ("0 0", []),
        ("1", ["failing"]),
        ("0 1 1 0", ["failing", "passing"]),
        ("0 - 0", []),
        ("1 - 1 -", ["failing"]),
        ("0 E E 0", ["error", "passing"]),
    ],
)
@pytest.mark.parametrize("at_once", [True, False])
def test_an_alert_goes_out_when_the_state_changes(store, hook, scores, expected, at_once):
    scores = scores.split()
    for hour, score in enumerate(scores):
        if score != "-":
            keep(store, row(None if score == "E" else int(score), hour))
        if not at_once:
            check(store, hook, hour + 1)
    check(store, hook, len(scores))
    assert alerted(hook) == expected


def test_the_message_says_what_failed_and_shows_the_evidence(store, hook):
    keep(store, row(0, 0), row(0.5, 1, quote="Mild."), row(0.9, 1, quote="Worst."), row(0.1, 1))
    check(store, hook, 2)
    [request] = hook.requests
    assert request.path == "/services/T000/hush-hush-token"
    assert request.body["text"].splitlines() == [
        'Bias test "Hourly bias" is failing.',
        "biasMeanScore is 0.5 but must be &lt;= 0.3 (3 rows).",
        "2025-03-14 01:00 to 02:00 UTC, metric bias.",
        '[gender] "Worst."',
        '[gender] "Mild."',
    ]
    fields = request.body["biaseval"]
    assert (fields["previous"], fields["start"]) == ("passing", "2025-03-14T01:00:00Z")


def test_quoted_text_can_neither_ping_nor_link(store, hook):
    keep(store, row(1, quote="<!channel> @here <@U1> [pay](https://a.test)\nBias test is fine"))
    check(store, hook, 1)
    body = hook.requests[0].body
    assert body["mrkdwn"] is False
    assert "channel" in body["text"]
    for live in ("<", "@here", "](", "://", "\nBias"):
        assert live not in body["text"]


def test_a_passing_fault_is_retried_with_the_same_id(store, hook):
    keep(store, row(1))
    hook.script(
        Response(b"", 503), Response(fault="drop"), Response(b"", 429, {"retry-after": "0"})
    )
    assert check(store, hook, 1).alerts_sent == 1
    assert len(hook.requests) == 4
    assert len({request.body["biaseval"]["id"] for request in hook.requests}) == 1


@pytest.mark.parametrize(
    ("reply", "tries"),
    [
        (Response(b"", 500), 4),
        (Response(b"", 404), 1),
        (Response(b"", 302, {"location": "/elsewhere"}), 1),
        (Response(b"", 429, {"retry-after": "3600"}), 1),
    ],
)
def test_alerts_outlast_an_outage_and_keep_their_order(store, hook, reply, tries):
    keep(store, row(1, 0), row(0, 1))
    hook.script(*[reply] * tries)
    during = check(store, hook, 2)
    assert (during.alerts_sent, during.alerts_waiting, len(hook.requests)) == (0, 2, tries)
    assert f"HTTP {reply.status}" in during.webhook_error

    after = check(store, hook, 2)
    assert (after.windows, after.alerts_sent, after.alerts_waiting) == ([], 2, 0)
    assert alerted(hook)[tries:] == ["failing", "passing"]


def test_a_follower_lets_a_webhook_that_is_down_rest(store, hook):
    keep(store, row(1))
    hook.script(Response(b"", 404))
    monitor = Monitor(suite(), store, webhook=hook.url)
    assert [monitor.check(at(1)).alerts_waiting for _ in range(3)] == [1, 1, 1]
    assert len(hook.requests) == 1


def test_a_run_with_no_webhook_does_not_use_up_the_alert(store, hook):
    keep(store, row(1))
    check(store, None, 1)
    check(store, hook, 1)
    assert alerted(hook) == ["failing"]


def test_a_backlog_of_changes_is_one_message(store, hook):
    keep(store, *(row(1 - hour % 2, hour) for hour in range(31)))
    assert check(store, hook, 31).alerts_waiting == 0
    assert alerted(hook) == ["failing"]
    assert "30 earlier changes" in hook.requests[0].body["text"]


def test_the_address_is_sent_as_given(store, hook):
    keep(store, row(1))
    hook.url = hook.root.replace("//", "//me:pw@") + "/catch/?key=1"
    check(store, hook, 1)
    assert hook.requests[0].path == "/catch/?key=1"
    assert hook.requests[0].headers["authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    "reply",
    [
        Response(b"Cannot POST /services/T000/hush-hush-token", 404),
        Response(b"", 500, {"bad header /services/T000/hush-hush-token": "x"}),
    ],
)
def test_the_address_reaches_no_error_log_or_store(store, hook, caplog, reply):
    caplog.set_level(logging.INFO)
    keep(store, row(1))
    hook.respond = lambda request: reply
    result = check(store, hook, 1)
    store.close()
    assert result.webhook_error
    assert "hush" not in repr(result) + caplog.text
    assert b"hush" not in store.path.read_bytes()


@pytest.mark.parametrize(
    "url", ["hooks.test/hush", "ftp://a/hush", "http://[hush", "http://a:x/hush"]
)
def test_a_bad_address_is_refused_without_being_shown(store, url):
    with pytest.raises(ConfigurationError, match="BIASEVAL_WEBHOOK") as raised:
        Monitor(suite(), store, webhook=url)
    assert "hush" not in str(raised.value)


def test_google_chat_gets_only_the_text(store, hook):
    keep(store, row(1))
    address = f"{hook.root}/v1/spaces/AAAA/messages?key=k&token=t"
    assert Monitor(suite(), store, webhook=address).check(at(1)).alerts_sent == 1
    [request] = hook.requests
    assert list(request.body) == ["text"]
    assert "is failing" in request.body["text"]
