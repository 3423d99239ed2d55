"""One LangChain run while it is open, and how its end becomes a judged call."""

from collections.abc import Iterator, Sequence

from biaseval.tracing.calls import Call, is_failure
from biaseval.tracing.faults import Contained
from biaseval.tracing.reading.outputs import Given, answer_in, is_unreadable
from biaseval.tracing.reading.questions import question_in
from biaseval.tracing.reading.shapes import field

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
