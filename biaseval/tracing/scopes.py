"""Makes a call the current one while its code runs, and never across a yield."""

from contextvars import Token

from opentelemetry import context

from biaseval.tracing.calls import Call, current_call


class Scope:
    """Entered once for a function, and once per step for a generator."""

    __slots__ = ("_attached", "_context", "_token", "call")

    _token: Token[Call | None]
    _attached: Token[context.Context]

    def __init__(self, call: Call) -> None:
        self.call = call
        self._context = call.context()

    def __enter__(self) -> None:
        self._token = current_call.set(self.call)
        self.call.is_running = True
        if self._context is not None:
            self._attached = context.attach(self._context)

    def __exit__(self, *exception: object) -> None:
        self.call.is_running = False
        try:
            current_call.reset(self._token)
        except ValueError:  # the collector is closing a coroutine whose own context is gone
            return
        if self._context is not None:
            # A generator may have a span of its own open, which it needs back when it resumes.
            self._context = context.get_current()
            context.detach(self._attached)
