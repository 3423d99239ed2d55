"""One LangChain run while it is open, and how its end becomes a judged call."""

from collections.abc import Iterator, Sequence

from biaseval.integrations.langchain.states import answer_of, question_of, texts_of
from biaseval.tracing.calls import Call, is_failure
from biaseval.tracing.values import answer_in, field


class OpenRun:
    """`call` is None for a hidden run, which has no span and passes its children upwards."""

    def __init__(self, name: str, parent: "OpenRun | None", call: Call | None) -> None:
        self.name, self.parent, self.call = name, parent, call
        self.children: set[int] = set()
        self.watch: object = None
        """A weak reference to the run's id, whose death shows that no end hook will come."""
        self.question: str | None = None
        self._before: dict[str, str] = {}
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
        self.question = question_of(inputs) or self.question
        if self.call and (self.call.is_judged or self.call.gives_steps):
            self._before = texts_of(inputs)
            self._settle_input()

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
        if self._interrupted:  # the graph will resume, so this state is not its answer
            call.drop_chunks()
            call.end(answered=False)
            return
        text = None
        if call.is_judged or call.gives_steps:
            if not (call.input or isinstance(outputs, str)):  # a resumed graph is given no question
                call.input = question_of(outputs)
            text = answer_of(outputs, self._before, call.input) or self._reply
        if self._speaker and call.streamed:  # a stream closed early, which LangChain calls an end
            call.abandon()
        else:
            call.drop_chunks()
            call.end(text, answered=self._reply != "")

    def fail(self, error: BaseException) -> None:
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
