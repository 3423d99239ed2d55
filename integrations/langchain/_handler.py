"""The names in `nodes=`, and a warning for each that never ran."""

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.outputs import LLMResult
from langchain_core.runnables.config import var_child_runnable_config

from biaseval._messages.answers import Given, answer_in, is_unreadable
from biaseval._messages.messages import content_text, field, message_text, question_in
from biaseval._util.text import did_you_mean
from biaseval.errors import ConfigurationError
from biaseval.judges._base import is_judge_call
from biaseval.judges._custom import JUDGE_TAG
from biaseval.metric import Metric
from biaseval.runs._rows import Row
from biaseval.tracing._calls import Call, finders, is_failure, observed_call
from biaseval.tracing._dispatch import flush
from biaseval.tracing._drafts import Draft, optional_metrics
from biaseval.tracing._faults import Contained, warn
from biaseval.tracing._session import Session, current_turn

_KEPT_NAMES = 100


class Nodes:
    def __init__(self, wanted: frozenset[str]) -> None:
        self.wanted = wanted
        self._seen: set[str] = set()

    def saw(self, name: str) -> None:
        if name in self.wanted or len(self._seen) < _KEPT_NAMES:
            self._seen.add(name)

    def in_loop(self, session: Session) -> "Nodes":
        """The loop's own tally, since each golden may have a new handler and take a new route."""
        tallies = _tallies.setdefault(session, {})
        tally = tallies.setdefault(self.wanted, new := Nodes(self.wanted))
        if tally is new:
            session.at_close.append(tally.warn_of_unseen)
        return tally

    def warn_of_unseen(self) -> None:
        seen = self._seen.copy()
        for node in sorted(self.wanted - seen) if seen else ():
            hint = did_you_mean(node, seen)
            warn(f"node {node}", f"No node or chain named {node!r} has run.{hint}")


_tallies: WeakKeyDictionary[Session, dict[frozenset[str], Nodes]] = WeakKeyDictionary()


def checked_nodes(nodes: Iterable[str] | None, final_only: bool) -> frozenset[str]:
    if nodes is None:
        return frozenset()
    names = [nodes] if isinstance(nodes, str) or not isinstance(nodes, Iterable) else list(nodes)
    if not names or not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f'nodes must be names, such as ["writer"], not {nodes!r}.')
    if final_only:
        raise ConfigurationError("Pass either nodes or final_only, or use a handler for each.")
    return frozenset(names)


_reading = Contained("read a traced call")


class OpenRun:
    """`call` is None for a hidden run, which has no span and passes its children upwards."""

    def __init__(
        self, name: str, parent: "OpenRun | None", call: Call | None, is_node: bool
    ) -> None:
        self.name, self.parent, self.call = name, parent, call
        self.children: set[str] = set()
        self.watch: object = None
        """A weak reference to the run's id, whose death shows that no end hook will come."""
        self.question: str | None = None
        self._is_node = is_node
        self._is_resumed = self._has_stepped = False
        self._speaker: OpenRun | None = None
        """The model inside this run that is replying now."""
        self._reply: str | None = None
        """The latest finished reply inside this run: empty if it had only tool calls."""
        self._interrupted = False

    @property
    def nearest_call(self) -> Call | None:
        return next((run.call for run in self.lineage() if run.call), None)

    def lineage(self) -> Iterator["OpenRun"]:
        run: OpenRun | None = self
        while run is not None:
            yield run
            run = run.parent

    def take_inputs(self, inputs: object) -> None:
        self.question = question_in(inputs) or self.question
        self._is_resumed = inputs is None or type(inputs).__name__ == "Command"
        with _reading:
            if self.call and (self.call.is_judged or self.call.gives_steps):
                self.call.given = self.call.given or Given()
                self.call.given.add(inputs)
                self._settle_input()
            if self._is_node and self.parent:
                self.parent._take_state(inputs)

    def _take_state(self, state: object) -> None:
        """A graph's first node shows what its checkpoint kept from earlier turns."""
        if self.call and self.call.given and not self._has_stepped:
            # What was said before an interrupt has not been judged yet.
            self.call.given.add(state, was_judged=not self._is_resumed)

    def begin_reply(self, question: str | None) -> None:
        self.question = question
        for run in self.lineage():
            run._speaker = self
            if run.call:
                run.call.drop_chunks()
                run.call.input = run.call.input or question

    def add_token(self, text: str) -> None:
        # The runs around it take the tokens too, in case they are cut off before they return.
        for run in self.lineage():
            if run.call and run._speaker is self:
                run.call.add_chunk(text)

    def end_reply(self, generations: Sequence[object]) -> None:
        messages = [field(item, "message") or field(item, "text") for item in generations]
        first, *others = [answer_in(message) or "" for message in messages] or [""]
        for run in self.lineage():
            run._reply = first
            if run.call and run.call.given:
                run.call.given.renew(first)
            if run._speaker is self:
                run._speaker = None
                if run.call:
                    run.call.drop_chunks()
        if not (call := self.call):
            return
        call.response_id = field(field(next(iter(messages), None), "response_metadata"), "id")
        for text in others if call.metrics else ():  # a model asked for several choices
            choice = Call(call.name, call.type, call.metrics, call, call.context())
            choice.input, choice.listener, choice.draft = call.input, call.listener, call.draft
            choice.end(text, answered=False)
        call.end(first, answered=False)

    def end(self, outputs: object) -> None:
        if not (call := self.call):
            return
        if self.parent:
            self.parent._has_stepped = True
        if self._interrupted:  # the graph will resume, so this state is not its answer
            call.drop_chunks()
            call.end(answered=False)
            return
        text = None
        if call.is_judged or call.gives_steps:
            if not (call.input or isinstance(outputs, str)):  # a resumed graph is given no question
                call.input = question_in(outputs)
            with _reading:
                text = answer_in(outputs, call.given) or self._reply
                is_silent = text is None and not (call.draft and call.draft.fields)
                if call.is_judged and is_silent and is_unreadable(outputs):
                    call.warn_unreadable()
        if self._speaker and call.streamed:  # a stream closed early, which LangChain calls an end
            call.abandon()
        else:
            call.drop_chunks()
            call.end(text, answered=self._reply != "")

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

    def _settle_input(self) -> None:
        assert self.call is not None
        asked = (run.question for run in self.lineage())
        self.call.input = next(filter(None, asked), self.call.input)


_HIDDEN_TAG = "langsmith:hidden"
_STEP_TAG = "graph:step:"
_NODE = "langgraph_node"
_KEPT_METADATA = (_NODE, "thread_id")  # the rest can hold anything from the run's configuration
_KEPT_ROWS = 1000


class BiasCallbackHandler(BaseCallbackHandler):
    """Traces a chain or graph, and judges each model reply that has text. Threads can share one.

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
        nodes: Judge what these LangGraph nodes or named chains return, in place of the replies.
        final_only: Judge what the outermost chain or graph returns, in place of the replies.
    """

    run_inline = True  # in the caller's context, where the golden and the parent span are

    def __init__(
        self,
        metrics: Iterable[Metric] | None = None,
        nodes: Iterable[str] | None = None,
        *,
        final_only: bool = False,
    ) -> None:
        self._metrics = optional_metrics(metrics)
        self._nodes = Nodes(checked_nodes(nodes, final_only))
        self._final_only = final_only
        # Each step on these is a single operation, so there is no lock to inherit in a fork.
        self._runs: dict[str, OpenRun] = {}
        self._rows: deque[Row] = deque(maxlen=_KEPT_ROWS)
        if _running_call not in finders:
            finders.append(_running_call)

    def results(self, timeout: float | None = None) -> list[Row]:
        """Wait for the judging so far, and return this handler's latest 1,000 rows, oldest first.

        Raises `TimeoutError` if `timeout` seconds pass first. In async code, run it in a thread.
        """
        if not flush(timeout):
            raise TimeoutError(f"The judge had not finished after {timeout:g} seconds.")
        self._nodes.warn_of_unseen()
        return list(self._rows.copy())

    def on_chat_model_start(
        self, serialized: Any, messages: Sequence[Sequence[object]], **run: Any
    ) -> None:
        if opened := self._start("llm", serialized, **run):
            opened.begin_reply(question_in(messages[0]) if messages else None)

    def on_llm_start(self, serialized: Any, prompts: Sequence[str], **run: Any) -> None:
        if opened := self._start("llm", serialized, **run):
            opened.begin_reply(prompts[0] if prompts else None)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if run := self._runs.get(str(run_id)):
            run.add_token(message_text(field(chunk, "message")) or content_text(token) or "")

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        delta = field(event, "delta")
        if field(delta, "type") == "text-delta":
            self.on_llm_new_token(field(delta, "text"), run_id=run_id)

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
    ) -> OpenRun | None:
        if is_judge_call() or JUDGE_TAG in (tags or ()):
            return None
        name = name or field(serialized, "name") or (field(serialized, "id") or [kind])[-1]
        parent = self._runs.get(str(parent_run_id)) if parent_run_id else None
        is_hidden = _HIDDEN_TAG in (tags or ())
        call = None if is_hidden else self._call(kind, name, parent, metadata or {})
        key, is_node = str(run_id), any(tag.startswith(_STEP_TAG) for tag in tags or ())
        run = self._runs[key] = OpenRun(name, parent, call, is_node)
        if parent:
            parent.children.add(key)
        # A cancelled model call gets no end hook. Its manager, and so its id, is collected, though.
        with suppress(TypeError):  # an application may give its own id as a string
            run.watch = weakref.ref(run_id, lambda _: self._fail(key, GeneratorExit()))
        return None if is_hidden else run

    def _call(self, kind: str, name: str, parent: OpenRun | None, metadata: dict[str, Any]) -> Call:
        above = parent.nearest_call if parent else None
        if self._nodes.wanted:
            self._nodes.saw(name)
            if (turn := current_turn.get()) and turn.session.is_open:
                self._nodes.in_loop(turn.session).saw(name)
            # A node often wraps a runnable of the same name.
            is_picked = name in self._nodes.wanted and not (parent and parent.name == name)
        else:
            is_picked = above is None if self._final_only else kind == "llm"
        if kind == "llm" and metadata.get(_NODE) not in (None, name):
            name = f"{metadata[_NODE]}/{name}"
        metrics, observed = self._metrics if is_picked else (), observed_call()
        if above is None or (observed and observed.is_within(above)):
            call = Call(name, kind, metrics, observed)
        else:
            call = Call(name, kind, metrics, above, above.context())
        call.listener = self._rows.append
        if call.is_judged:
            call.draft = Draft(
                {}, {key: metadata[key] for key in _KEPT_METADATA if key in metadata}
            )
        return call

    def _take(self, key: str) -> OpenRun | None:
        run = self._runs.pop(key, None)
        if run is not None:
            run.watch = None
            if run.parent:
                run.parent.children.discard(key)
        return run

    def _fail(self, key: str, error: BaseException) -> None:
        if run := self._take(key):
            # Cancelling a chain cancels what it was waiting for, without a word to the handler.
            with suppress(KeyError):
                while not is_failure(error):
                    self._fail(run.children.pop(), GeneratorExit())
            run.fail(error)


def _running_call() -> Call | None:
    """The call of the run whose code is executing here, if one of our handlers follows it."""
    manager = field(var_child_runnable_config.get(), "callbacks")
    if run_id := field(manager, "parent_run_id"):
        for handler in manager.handlers:
            if isinstance(handler, BiasCallbackHandler) and (run := handler._runs.get(str(run_id))):
                return run.nearest_call
    return None
