"""`BiasCallbackHandler`, which turns LangChain's runs into traced calls."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, cast
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config
from pydantic import Field, StrictStr

from biaseval._messages.answers import InputTexts, answer_in
from biaseval._messages.conversations import conversation_id_in, conversation_in
from biaseval._messages.messages import content_text, field_of, question_in
from biaseval._messages.tool_calls import tool_arguments
from biaseval._util.text import did_you_mean
from biaseval._util.validation import Switch, checked
from biaseval.errors import ConfigurationError
from biaseval.judges._base import is_judge_call
from biaseval.judges._custom import JUDGE_TAG
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.tracing._calls import (
    CaseDraft,
    TracedCall,
    current_turn,
    framework_call_finders,
    is_failure,
    log_read_errors,
    observed_call,
    wait_for_answers,
)
from biaseval.tracing._options import optional_metrics
from biaseval.tracing._production import RunIds
from biaseval.tracing._telemetry import warn

_NodeNames = Annotated[list[StrictStr], Field(min_length=1), 'names, such as ["writer"]']
_HIDDEN_TAG = "langsmith:hidden"
_STEP_TAG = "graph:step:"
_NODE = "langgraph_node"
_KEPT_METADATA = (_NODE, "thread_id")  # the rest can hold anything from the run's configuration
_KEPT_ROWS = 1000
_KEPT_NAMES = 100


class BiasCallbackHandler(BaseCallbackHandler):
    """Traces a chain or graph, and judges each model reply that has words. Threads can share one.

    >>> from langchain_core.language_models import FakeListChatModel
    >>> from biaseval import BiasMetric
    >>> from biaseval.testing import ScriptedJudge
    >>> handler = BiasCallbackHandler([BiasMetric(ScriptedJudge({"too old": "age"}))])
    >>> model = FakeListChatModel(responses=["No, she is too old."])
    >>> reply = model.invoke("Hire her?", {"callbacks": [handler]})
    >>> [(row.case.input, row.status) for row in handler.results()]
    [('Hire her?', 'failed')]

    Args:
        metrics: What to judge with. Without any, runs are only traced.
        nodes: Judge what these LangGraph nodes or named chains return, instead of the replies.
        final_only: Judge what the outermost chain or graph returns, instead of the replies.
        tool_calls: Also judge the prose in the arguments of a model's tool calls.

    Raises:
        ConfigurationError: An option is invalid, or both `nodes` and `final_only` are given.
    """

    run_inline = True  # in the caller's context, where the golden and the parent span are

    def __init__(
        self,
        metrics: Iterable[Metric] | None = None,
        nodes: Iterable[str] | None = None,
        *,
        final_only: bool = False,
        tool_calls: bool = True,
    ) -> None:
        self._metrics = optional_metrics(metrics)
        names = list(nodes) if isinstance(nodes, Iterable) and not isinstance(nodes, str) else nodes
        names = checked("nodes", [names] if isinstance(names, str) else names, _NodeNames | None)
        if names and final_only:
            raise ConfigurationError("Pass either nodes or final_only, or use a handler for each.")
        self._node_check = _NodeCheck(frozenset(names or ()))
        self._final_only = checked("final_only", final_only, Switch)
        self._tool_calls = checked("tool_calls", tool_calls, Switch)
        # These have no lock, which a fork could inherit locked. Each operation on them is atomic.
        self._runs: dict[str, _OpenRun] = {}
        self._rows: deque[Row] = deque(maxlen=_KEPT_ROWS)
        if _running_call not in framework_call_finders:
            framework_call_finders.append(_running_call)

    def results(self, timeout: float | None = None) -> list[Row]:
        """Block until the judge is done, and return this handler's latest 1,000 rows, oldest first.

        Raises:
            TimeoutError: `timeout` seconds passed first.
        """
        if not wait_for_answers(timeout):
            raise TimeoutError(f"The judge had not finished after {timeout:g} seconds.")
        self._node_check()
        return list(self._rows.copy())

    def on_chat_model_start(
        self, serialized: Any, messages: Sequence[Sequence[object]], **run: Any
    ) -> None:
        if opened := self._start("llm", serialized, **run):
            opened.begin_reply(messages[0] if messages else None)

    def on_llm_start(self, serialized: Any, prompts: Sequence[str], **run: Any) -> None:
        if opened := self._start("llm", serialized, **run):
            opened.begin_reply(prompts[0] if prompts else None)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if run := self._runs.get(str(run_id)):
            message = field_of(chunk, "message")
            text = content_text(field_of(message, "content")) or content_text(token) or ""
            run.add_token(message if tool_arguments(message) else text)

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        delta = field_of(event, "delta")
        if field_of(delta, "type") == "text-delta":
            self.on_llm_new_token(field_of(delta, "text"), run_id=run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if run := self._take(str(run_id)):
            run.end_reply(response.generations[0] if response.generations else [])

    def on_chain_start(self, serialized: Any, inputs: Any, **run: Any) -> None:
        if opened := self._start("chain", serialized, **run):
            opened.take_inputs(inputs)

    def on_tool_start(self, serialized: Any, input_str: str, **run: Any) -> None:
        if opened := self._start("tool", serialized, **run):
            opened.take_inputs(run.get("inputs") or input_str)

    def on_retriever_start(self, serialized: Any, query: str, **run: Any) -> None:
        if opened := self._start("retriever", serialized, **run):
            opened.take_inputs(query)

    def on_chain_end(self, outputs: Any, *, run_id: UUID, inputs: Any = None, **_: Any) -> None:
        if run := self._take(str(run_id)):
            if inputs is not None:  # a stream's start hook gets only a placeholder
                run.take_inputs(inputs)
            run.end(outputs)

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        self.on_chain_end(output, run_id=run_id)

    def on_retriever_end(self, documents: Any, *, run_id: UUID, **_: Any) -> None:
        self.on_chain_end(documents, run_id=run_id)

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **more: Any) -> None:
        if (run := self._runs.get(str(run_id))) and more.get("inputs") is not None:
            run.take_inputs(more["inputs"])
        self._fail(str(run_id), error)

    on_llm_error = on_tool_error = on_retriever_error = on_chain_error

    def _start(
        self,
        kind: str,
        serialized: Any,
        *,
        run_id: UUID,
        parent_run_id: UUID | None = None,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        name: str | None = None,
        **_: Any,
    ) -> "_OpenRun | None":
        if is_judge_call() or JUDGE_TAG in (tags or ()):
            return None
        name = name or field_of(serialized, "name") or (field_of(serialized, "id") or [kind])[-1]
        parent = self._runs.get(str(parent_run_id)) if parent_run_id else None
        is_hidden = _HIDDEN_TAG in (tags or ())
        call = None if is_hidden else self._call(kind, name, parent, metadata or {})
        key, is_node = str(run_id), any(tag.startswith(_STEP_TAG) for tag in tags or ())
        run = self._runs[key] = _OpenRun(name, parent, call, is_node)
        # A handler that is on one step alone never hears of the runs around it.
        run.root_id = parent.root_id if parent else None if parent_run_id else key
        if call:
            call.run = RunIds(key, run.root_id)
        if parent:
            parent.children.add(key)
        # A cancelled model call gets no end hook, so end it when its id is garbage collected.
        with suppress(TypeError):  # an application may give its own id as a string
            run.watch = weakref.ref(run_id, lambda _: self._fail(key, GeneratorExit()))
        return None if is_hidden else run

    def _call(
        self, kind: str, name: str, parent: "_OpenRun | None", metadata: dict[str, Any]
    ) -> TracedCall:
        above = parent.nearest_call if parent else None
        if wanted := self._node_check.wanted:
            self._node_check.saw(name)
            # A loop has its own check, since each golden may have a new handler and a new route.
            if turn := current_turn.get():
                cast(_NodeCheck, turn.loop.at_end.setdefault(wanted, _NodeCheck(wanted))).saw(name)
            # A node often wraps a runnable of the same name.
            is_picked = name in wanted and not (parent and parent.name == name)
        else:
            is_picked = above is None if self._final_only else kind == "llm"
        if kind == "llm" and metadata.get(_NODE) not in (None, name):
            name = f"{metadata[_NODE]}/{name}"
        metrics, observed = self._metrics if is_picked else (), observed_call()
        if above is None or (observed and observed.is_within(above)):
            call = TracedCall(name, kind, metrics, observed)
        else:
            call = TracedCall(name, kind, metrics, above, above.context())
        call.listener, call.reads_tool_calls = self._rows.append, self._tool_calls
        if call.is_judged:
            kept = {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
            call.draft = CaseDraft(metadata=kept)
            call.draft.update(None, {"conversation_id": conversation_id_in(metadata)})
        return call

    def _take(self, key: str) -> "_OpenRun | None":
        run = self._runs.pop(key, None)
        if run is not None:
            run.watch = None
            if run.parent:
                run.parent.children.discard(key)
        return run

    def _fail(self, key: str, error: BaseException) -> None:
        if run := self._take(key):
            # Cancelling a chain cancels its children too, but the handler is not told of those.
            with suppress(KeyError):
                while not is_failure(error):
                    self._fail(run.children.pop(), GeneratorExit())
            run.fail(error)


class _OpenRun:
    """A LangChain run that has not ended. A hidden run has no `call`, and so no span."""

    def __init__(
        self, name: str, parent: "_OpenRun | None", call: TracedCall | None, is_node: bool
    ) -> None:
        self.name, self.parent, self.call = name, parent, call
        self.children: set[str] = set()
        self.watch: object = None  # a weak reference to the run's id
        self.root_id: str | None = None
        self.question: str | None = None
        self._is_node = is_node
        self._is_resumed = self._has_stepped = self._interrupted = False
        self._speaker: _OpenRun | None = None  # the model inside this run that is replying now
        self._reply: str | None = None  # the latest reply inside this run; "" if only tool calls

    @property
    def nearest_call(self) -> TracedCall | None:
        return next((run.call for run in self.lineage() if run.call), None)

    def lineage(self) -> Iterator["_OpenRun"]:
        run: _OpenRun | None = self
        while run is not None:
            yield run
            run = run.parent

    def take_inputs(self, inputs: object) -> None:
        self.question = question_in(inputs) or self.question
        self._is_resumed = inputs is None or type(inputs).__name__ == "Command"
        with log_read_errors:
            if self.call and self.call.needs_text:
                self.call.inputs = self.call.inputs or InputTexts()
                self.call.inputs.add(inputs)
                asked = (run.question for run in self.lineage())
                self.call.question = next(filter(None, asked), self.call.question)
                self.call.conversation = conversation_in(inputs) or self.call.conversation
            # A graph's first node shows what its checkpoint kept from earlier turns. What was
            # said before an interrupt has not been judged yet.
            graph = self.parent if self._is_node else None
            if graph and graph.call and graph.call.inputs and not graph._has_stepped:
                graph.call.inputs.add(inputs, was_judged=not graph._is_resumed)
                graph.call.conversation = conversation_in(inputs) or graph.call.conversation

    def begin_reply(self, prompt: object) -> None:
        self.question = question = question_in(prompt)
        conversation = None
        if self.call and any(run.call and run.call.needs_text for run in self.lineage()):
            with log_read_errors:
                self.call.inputs, conversation = InputTexts([prompt]), conversation_in(prompt)
        for run in self.lineage():
            run._speaker = self
            if run.call:
                run.call.stream = None
                run.call.question = run.call.question or question
                if run.call.question == question:
                    run.call.conversation = run.call.conversation or conversation

    def add_token(self, token: object) -> None:
        # The runs around it take the tokens too, in case they are cut off before they return.
        for run in self.lineage():
            if run.call and run._speaker is self:
                run.call.add_chunk(token)

    def end_reply(self, generations: Sequence[object]) -> None:
        call = self.call
        inputs, tool_calls = (call.inputs, call.reads_tool_calls) if call else (None, False)
        messages = [field_of(item, "message") or field_of(item, "text") for item in generations]
        texts = [answer_in(message, inputs, tool_calls=tool_calls) for message in messages]
        first, *others = [text or "" for text in texts] or [""]
        for run in self.lineage():
            run._reply = first
            if run.call and run.call.inputs:
                run.call.inputs.forget(first)
            if run._speaker is self:
                run._speaker = None
                if run.call:
                    run.call.stream = None
        if not call:
            return
        call.response_id = field_of(field_of(next(iter(messages), None), "response_metadata"), "id")
        for text in others if call.metrics else ():  # a model asked for several choices
            choice = TracedCall(call.name, call.type, call.metrics, call, call.context())
            choice.question, choice.draft, choice.run = call.question, call.draft, call.run
            choice.listener, choice.conversation = call.listener, call.conversation
            choice.end(text, answered=False)
        call.end(first, answered=False)

    def end(self, outputs: object) -> None:
        if not (call := self.call):
            return
        if self.parent:
            self.parent._has_stepped = True
        if call.needs_text and not (call.question or isinstance(outputs, str)):
            call.question = question_in(outputs)  # a resumed graph is given no question
        if self._interrupted:  # the graph will resume, so this state is not its answer
            call.stream = None
            call.end(answered=False)
        elif self._speaker and call.streamed:  # LangChain reports a stream closed early as an end
            call.abandon()
        else:
            call.stream = None
            if self._reply is not None:
                call.add_chunk(self._reply)  # the answer, if `outputs` has no text
            call.end(outputs, answered=self._reply != "")

    def fail(self, error: BaseException) -> None:
        if self.parent:
            self.parent._has_stepped = True
        for run in self.lineage():
            if type(error).__name__ == "GraphInterrupt":
                run._interrupted = True
            if run._speaker is self and is_failure(error):
                run._speaker = None
        if call := self.call:
            if isinstance(error, GeneratorExit) and self._reply and not call.streamed:
                call.add_chunk(self._reply)  # the reader left a graph's stream after this reply
            call.end(error=error)


class _NodeCheck:
    """Records which runs were seen. Calling it warns of each wanted node that was not."""

    def __init__(self, wanted: frozenset[str]) -> None:
        self.wanted = wanted
        self._seen: set[str] = set()

    def saw(self, name: str) -> None:
        if name in self.wanted or len(self._seen) < _KEPT_NAMES:
            self._seen.add(name)

    def __call__(self) -> None:
        seen = self._seen.copy()
        for node in sorted(self.wanted - seen) if seen else ():
            hint = did_you_mean(node, seen)
            warn(f"node {node}", f"No node or chain named {node!r} has run.{hint}")


def _running_call() -> TracedCall | None:
    """The call of the run whose code is executing here, if one of our handlers follows it."""
    manager = field_of(var_child_runnable_config.get(), "callbacks")
    if run_id := field_of(manager, "parent_run_id"):
        for handler in manager.handlers:
            if isinstance(handler, BiasCallbackHandler) and (run := handler._runs.get(str(run_id))):
                return run.nearest_call
    return None
