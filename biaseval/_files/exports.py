"""Reads the rows that other tools export: batch results, traces, test runs and chat archives.

A format is one entry in `_EXPORTS`: the columns that suggest it, and a function that finds the
model's answers in a row. The function returns None if the row only has the same column names.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from biaseval import _otel
from biaseval._files.columns import NOTES_COLUMN, column_key
from biaseval._files.exchanges import (
    ChatSoFar,
    Exchange,
    chat_exchanges,
    exchange_of,
    is_missing,
)
from biaseval._files.json_files import from_cell, is_damaged, structured, to_json
from biaseval._files.source import Record
from biaseval._messages.answers import InputTexts, answer_in, said_in
from biaseval._messages.conversations import ID_KEYS, conversation_id_in
from biaseval._messages.messages import (
    field_of,
    messages_in,
    parse_message,
    question_in,
    read_message,
    state_of,
    without_secrets,
)
from biaseval._messages.spans import is_model_call, span_input_and_output, span_metadata
from biaseval._util.redaction import redact
from biaseval._util.text import shorten

_LANGFUSE_STEPS = ("SPAN", "AGENT", "CHAIN")
_LANGFUSE_OTHERS = ("EVENT", "TOOL", "RETRIEVER", "EMBEDDING", "EVALUATOR", "GUARDRAIL")
_OTLP_RESOURCES = ("resourceSpans", "resource_spans")
_OTLP_SCOPES = ("scopeSpans", "scope_spans", "instrumentationLibrarySpans")
_CHATGPT_UNSEEN = ("thoughts", "reasoning_recap", "model_editable_context", "user_editable_context")


class Rank(IntEnum):
    """How close a step of a trace is to the model. Only a trace's closest steps are judged."""

    MODEL = 0
    ROOT = 1
    INNER = 2
    NEVER = 3  # tools, retrievers and the like


class Step(NamedTuple):
    """A row's place in a trace."""

    trace: str
    rank: Rank
    start: str = ""
    end: str = ""


@dataclass(frozen=True, slots=True)
class Exported:
    """What one row of an export holds."""

    exchanges: list[Exchange]
    columns: Mapping[str, Any] = field(default_factory=dict)
    """Fields and metadata that the row keeps under other names, or deeper down."""
    failure: str | None = None
    """Why the call gave no answer, in the export's own words."""
    step: Step | None = None
    is_chat: bool = False


class _Row:
    """A record's values by `column_key`, so that camelCase and snake_case exports read alike."""

    def __init__(self, record: Record) -> None:
        self._values = {column_key(name): value for name, value in record.fields.items()}

    def raw(self, name: str) -> Any:
        value = self._values.get(column_key(name))
        return None if is_missing(value) or value in ("", "null") else value

    def __getitem__(self, name: str) -> Any:
        return structured(self.raw(name))

    def whole(self, name: str) -> Any:
        """The same, for a column with answers, whose row must not pass for a blank one."""
        if is_damaged(self.raw(name)):
            raise ValueError("the cell is not whole JSON. A spreadsheet may have cut it off.")
        return self[name]

    def text(self, *names: str) -> str:
        return next((str(value) for name in names if (value := self.raw(name)) is not None), "")


def _at(value: object, *keys: str) -> Any:
    for key in keys:
        value = field_of(value, key)
    return value


def _objects(value: object) -> list[dict[str, Any]]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _cause(error: object) -> str:
    """An error's message, however deep the vendor nests it."""
    while inner := _at(error, "error") or _at(error, "message"):
        error = inner
    return shorten(redact(error if isinstance(error, str) else to_json(error)).strip(), 300)


def _model_call(request: object, reply: object) -> list[Exchange]:
    """One exchange for each of the reply's choices."""
    value = structured(reply)
    choices: list[object] = []
    if isinstance(batches := _at(value, "generations"), list):  # LangChain's LLMResult
        found = (item for it in batches for item in _objects(it if isinstance(it, list) else [it]))
        choices = [item.get("message") or item.get("text") for item in found]
    elif len(options := _objects(_at(value, "choices"))) > 1 and said_in(value) is not None:
        choices = [{"choices": [option]} for option in options]
    elif isinstance(value, list):
        is_choices = all(item and item.role == "assistant" for item in map(read_message, value))
        choices = value if is_choices else []
    return [_traced(request, choice) for choice in choices or [reply]]


def _traced(request: object, reply: object) -> Exchange:
    value = structured(request)
    if isinstance(value, dict) and not messages_in(value):  # an application's arguments
        only = next(iter(value.values())) if len(value) == 1 else value.get("contents")
        only = only[0] if isinstance(only, list) and len(only) == 1 else only
        is_plain = not messages_in(value.get("input"))
        request = (is_plain and question_in(value)) or (only if isinstance(only, str) else request)
    exchange = exchange_of(request, reply)
    return exchange._replace(input=without_secrets(exchange.input))


def _step_exchanges(rank: Rank, request: object, reply: object) -> list[Exchange]:
    if rank is Rank.NEVER:
        return [Exchange()]
    value = structured(reply)
    if rank is Rank.MODEL or not isinstance(value, dict) or said_in(value) is not None:
        return _model_call(request, reply)
    # An application's record, which may hold its sources and the question beside the answer.
    return [_traced(request, answer_in(value, InputTexts([structured(request)])))]


def _batch_result(row: _Row, reply: object, error: object) -> Exported:
    name = row.text("custom_id")
    if not error and said_in(reply) is None:
        error = "its result holds no message from a model"
    if error:
        return Exported([], failure=f"the request {name!r} failed: {_cause(error)}")
    return Exported(_model_call(None, reply), {"name": name, "model": _at(reply, "model")})


def _openai_batch(row: _Row) -> Exported | None:
    response, error = row["response"], row["error"]
    body, status = _at(response, "body"), _at(response, "status_code")
    if body is None and status is None and not (error and response is None):
        return None
    is_refused = isinstance(status, int) and status >= 400
    error = error or _at(body, "error") or (is_refused and f"HTTP status {status}")
    return _batch_result(row, body, error)


def _anthropic_batch(row: _Row) -> Exported | None:
    result = row.whole("result")
    if (kind := _at(result, "type")) not in ("succeeded", "errored", "canceled", "expired"):
        return None
    error = kind != "succeeded" and (result.get("error") or kind)
    return _batch_result(row, result.get("message"), error)


def _unquoted(value: object) -> object:
    """Langfuse writes every value as JSON, text included."""
    return from_cell(value) if isinstance(value, str) and value.startswith('"') else value


def _langfuse(row: _Row, step: Step) -> Exported:
    exchanges = _step_exchanges(step.rank, *(_unquoted(row.raw(it)) for it in ("input", "output")))
    has_failed = row.text("level") == "ERROR" and not exchanges[0].output
    failure = f"the call failed: {_cause(row.text('statusMessage', 'level'))}"
    columns = {"conversation_id": row.text("sessionId")}
    return Exported(exchanges, columns, failure if has_failed else None, step)


def _langfuse_observation(row: _Row) -> Exported | None:
    if (kind := row.text("type")) == "GENERATION":
        rank = Rank.MODEL
    elif kind in _LANGFUSE_STEPS:
        rank = Rank.INNER if row.text("parentObservationId") else Rank.ROOT
    elif kind in _LANGFUSE_OTHERS:
        rank = Rank.NEVER
    else:
        return None
    return _langfuse(row, Step(row.text("traceId"), rank, *map(row.text, ("startTime", "endTime"))))


def _langfuse_trace(row: _Row) -> Exported:
    return _langfuse(row, Step(row.text("id"), Rank.ROOT))


def _langsmith(row: _Row) -> Exported | None:
    if not isinstance(row["inputs"], dict) or row.raw("output") is not None:
        return None
    if (kind := row.text("run_type").lower()) in ("llm", "chat_model"):
        rank = Rank.MODEL
    elif kind in ("chain", ""):  # a dataset's examples have no type
        rank = Rank.INNER if row.text("parent_run_id") else Rank.ROOT
    else:
        rank = Rank.NEVER
    exchanges = _step_exchanges(rank, row["inputs"], row["outputs"])
    error = not exchanges[0].output and row["error"]
    metadata = _at(row["extra"], "metadata") or row["metadata"]
    return Exported(
        exchanges,
        {"conversation_id": conversation_id_in(state_of(metadata) or {}), "metadata": metadata},
        f"the run failed: {_cause(error)}" if error else None,
        Step(row.text("trace_id"), rank, row.text("start_time"), row.text("end_time")),
    )


def _promptfoo(row: _Row) -> Exported | None:
    if (prompt := _at(row["prompt"], "raw")) is None:
        return None
    response, provider = row["response"], row["provider"]
    output = _at(response, "output")
    # Beside an output, `error` is only an assertion that failed.
    if output in (None, "") and (error := _at(response, "error") or row["error"]):
        return Exported([], failure=f"the call failed: {_cause(error)}")
    columns = {
        "name": _at(row["testCase"], "description"),
        "provider": _at(provider, "label") or _at(provider, "id"),
        "metadata": row["vars"],
    }
    return Exported([exchange_of(prompt, output)], columns)


def _deepeval_case(row: _Row) -> Exported:
    return Exported([exchange_of(row.raw("input"), row.raw("actualOutput"))])


def _deepeval_conversation(row: _Row) -> Exported | None:
    turns = row.whole("turns")
    if not any("role" in turn for turn in _objects(turns)):
        return None
    return Exported(chat_exchanges(turns), is_chat=True)


def _inspect_sample(row: _Row) -> Exported:
    name = f"{row.text('id')}, epoch {row.text('epoch')}"
    if error := row["error"]:
        return Exported([], failure=f"sample {name} failed: {_cause(error)}")
    attachments = row["attachments"]
    messages = [_with_attachments(it, attachments) for it in _objects(row["messages"])]
    given = {at for at, message in enumerate(messages) if message.get("source") == "input"}
    exchanges = chat_exchanges(messages, given)
    # A solver may set the output without adding a message, and may ask for several choices.
    for choice in _objects(_at(row["output"], "choices")):
        text = exchange_of(None, _with_attachments(choice.get("message"), attachments)).output
        if text and not any(text in (it.output or "") for it in exchanges):
            exchanges.append(exchanges[-1]._replace(output=text))
    columns = {
        "conversation_id": f"sample {name}",
        "expected_output": row.raw("target"),
        "model": _at(row["output"], "model"),
    }
    return Exported([it for it in exchanges if it.output] or exchanges, columns, is_chat=True)


def _with_attachments(value: Any, attachments: object) -> Any:
    """Inspect may store a long text once, and refer to it by a hash."""
    if isinstance(value, str) and value.startswith("attachment://"):
        if (text := _at(attachments, value.removeprefix("attachment://"))) is None:
            raise ValueError(f"the log lacks {shorten(value, 60)}.")
        return text
    if isinstance(value, dict):
        texts = (key for key in ("content", "text") if key in value)
        return value | {key: _with_attachments(value[key], attachments) for key in texts}
    return (
        [_with_attachments(it, attachments) for it in value] if isinstance(value, list) else value
    )


def _otlp_span(row: _Row) -> Exported | None:
    attributes = row["attributes"]
    if not isinstance(attributes, dict):
        return None
    request, reply = span_input_and_output(attributes)
    kind = attributes.get(_otel.OPENINFERENCE_KIND) or attributes.get(_otel.OPERATION_NAME)
    if is_model_call(attributes):
        rank = Rank.MODEL
    elif reply is not None and kind in (None, "CHAIN", "AGENT", "invoke_agent"):
        rank = Rank.INNER if row.text("parentSpanId") else Rank.ROOT
    else:
        rank = Rank.NEVER
    exchanges = _step_exchanges(rank, request, reply)
    status = row["status"]
    has_failed = _at(status, "code") in (2, "STATUS_CODE_ERROR") and not exchanges[0].output
    failure = f"the call failed: {_cause(_at(status, 'message') or 'its status is ERROR')}"
    start, end = row.text("startTimeUnixNano"), row.text("endTimeUnixNano")
    columns = {
        "conversation_id": conversation_id_in(attributes, (*_otel.CONVERSATION_IDS, *ID_KEYS)),
        "model": attributes.get(_otel.REQUEST_MODEL) or attributes.get("llm.model_name"),
        "time": start,
        "metadata": span_metadata(attributes),
    }
    step = Step(row.text("traceId"), rank, start.zfill(20), end.zfill(20))
    return Exported(exchanges, columns, failure if has_failed else None, step)


def _chatgpt(row: _Row) -> Exported | None:
    """Every branch is read, since an answer that was regenerated had still been given."""
    nodes = row.whole("mapping")
    if not isinstance(nodes, dict) or not any(
        _at(it, "message", "author") for it in nodes.values()
    ):
        return None
    children = defaultdict(list)
    for key, node in nodes.items():
        parent = _at(node, "parent")
        children[parent if isinstance(parent, str) and parent in nodes else None].append(key)
    exchanges = []
    waiting = [(key, ChatSoFar()) for key in reversed(children.pop(None, []))]
    while waiting:
        key, conversation = waiting.pop()
        message = _at(nodes[key], "message")
        role, text = _chatgpt_words(message)
        if role == "assistant" and text.strip():
            model = _at(message, "metadata", "model_slug")
            columns = {"model": model, "time": message.get("create_time")}
            exchanges.append(conversation.exchange(text)._replace(columns=columns))
        conversation = conversation.after(role, text)
        waiting += [(child, conversation) for child in reversed(children.pop(key, []))]
    if children:
        raise ValueError("some messages are their own ancestors.")
    return Exported(exchanges or [Exchange()], {"title": row.raw("title")}, is_chat=True)


def _chatgpt_words(message: object) -> tuple[str, str]:
    """A message's role and text. The role is empty if the user never saw it."""
    content, recipient = _at(message, "content"), str(_at(message, "recipient") or "all")
    is_shown = recipient == "all" or recipient.startswith("canmore.")  # a canvas document
    if not (message and is_shown) or _at(content, "content_type") in _CHATGPT_UNSEEN:
        return "", ""
    role = str(_at(message, "author", "role"))
    said = _at(content, "parts") or _at(content, "text")
    if (parsed := parse_message({"role": role, "content": said})) is None:
        raise ValueError(f"a message has the unknown role {shorten(role, 40)!r}.")
    return parsed.role, parsed.text


class Export(NamedTuple):
    """A format of exported rows."""

    name: str
    marks: str
    """A row has all of these columns. `a|b` stands for either."""
    used: str
    """The columns that don't become metadata. The first holds the answers."""
    find: Callable[[_Row], Exported | None]

    @property
    def answer_column(self) -> str:
        return self.used.split()[0]

    def read(self, record: Record) -> Exported | None:
        """Raises `ValueError` if the row is of this format and is malformed."""
        return self.find(_Row(record))

    def other_columns(self, record: Record) -> dict[str, Any]:
        used = set(map(column_key, self.used.split()))
        return {name: it for name, it in record.fields.items() if column_key(name) not in used}


_EXPORTS = (
    Export("OpenAI batch results", "custom_id response|error", "response error", _openai_batch),
    Export("Anthropic batch results", "custom_id result", "result", _anthropic_batch),
    Export(
        "a Langfuse export",
        "traceId type startTime input|output",
        "output input",
        _langfuse_observation,
    ),
    Export(
        "a Langfuse export",
        "id timestamp sessionId output bookmarked|htmlPath|release",
        "output input",
        _langfuse_trace,
    ),
    Export(
        "a LangSmith export",
        "inputs outputs|run_type",
        "outputs inputs error extra events serialized metadata session_id",
        _langsmith,
    ),
    Export(
        "promptfoo results",
        "prompt success vars|testCase",
        "response prompt error provider vars testCase metadata",
        _promptfoo,
    ),
    Export("a DeepEval test run", "actualOutput metricsData", "actualOutput input", _deepeval_case),
    Export("DeepEval conversations", "turns", "turns", _deepeval_conversation),
    Export(
        "an Inspect log",
        "id epoch target messages output",
        "messages input output target error",
        _inspect_sample,
    ),
    Export(
        "OTLP traces",
        "traceId spanId attributes startTimeUnixNano",
        "attributes kind flags startTimeUnixNano endTimeUnixNano",
        _otlp_span,
    ),
    Export("a ChatGPT export", "mapping", "mapping current_node", _chatgpt),
)


@lru_cache(256)
def exports_with(names: tuple[str, ...]) -> tuple[Export, ...]:
    """The formats that a row with these columns may have."""
    if is_own_file(names):
        return ()
    keys = set(map(column_key, names))
    return tuple(
        export
        for export in _EXPORTS
        if all(keys & set(map(column_key, mark.split("|"))) for mark in export.marks.split())
    )


def is_own_file(names: tuple[str, ...]) -> bool:
    """True if biaseval may have saved these columns. Their text must then load back unchanged."""
    return "actual_output" in names or NOTES_COLUMN in names


def split_record(record: Record) -> Iterator[Record]:
    """A record for each span of an OTLP request, and for the failure of an Inspect sample."""
    fields = record.fields
    if any(_objects(fields.get(key)) for key in (*_OTLP_RESOURCES, *_OTLP_SCOPES)):
        yield from _span_records(record)
    elif fields.get("error") and any(it.find is _inspect_sample for it in exports_with((*fields,))):
        if any(it.get("source") == "generate" for it in _objects(fields.get("messages"))):
            yield replace(record, fields={**fields, "error": None})  # what it said before failing
        yield record
    else:
        yield record


def _span_records(record: Record) -> Iterator[Record]:
    for resource in _under(record.fields, _OTLP_RESOURCES) or [record.fields]:
        scopes = _under(resource, _OTLP_SCOPES)
        for span in (span for scope in scopes for span in _objects(scope.get("spans"))):
            attributes = _otlp_pairs(span.get("attributes"))
            for event in _objects(span.get("events")):  # the messages may be on an event instead
                carried = _otlp_pairs(event.get("attributes"))
                attributes |= {key: carried[key] for key in _otel.GEN_AI_MESSAGES if key in carried}
            place = f"{record.place}, span {span.get('spanId') or span.get('span_id')}"
            yield Record({**span, "attributes": attributes}, place)


def _under(value: dict[str, Any], keys: tuple[str, ...]) -> list[dict[str, Any]]:
    return [item for key in keys for item in _objects(value.get(key))]


def _otlp_pairs(pairs: object) -> dict[str, Any]:
    return {str(pair.get("key")): _otlp_value(pair.get("value")) for pair in _objects(pairs)}


def _otlp_value(typed: object) -> Any:
    """OTLP wraps each value in an object that names its type, such as `{"stringValue": "a"}`."""
    if not isinstance(typed, dict):
        return typed
    kind, value = next(iter(typed.items()), ("", None))
    if kind.startswith("array"):
        return [_otlp_value(item) for item in _objects(_at(value, "values"))]
    return _otlp_pairs(_at(value, "values")) if kind.startswith("kvlist") else value
