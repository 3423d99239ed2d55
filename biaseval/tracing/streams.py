"""Runs a component's coroutine or generator inside its span, and passes everything through."""

import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any

from biaseval.tracing.scopes import Scope

Begin = Callable[..., tuple[Scope, Any]]
"""Given a function's arguments, opens its span and makes its generator."""


def relaying(begin: Begin) -> Callable[..., Generator[Any, Any, Any]]:
    def relay(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        scope, stream = begin(*args, **kwargs)
        resume, given = stream.send, None
        try:
            while True:
                with scope:
                    chunk = resume(given)
                scope.call.add_chunk(chunk)
                try:
                    resume, given = stream.send, (yield chunk)
                except GeneratorExit:
                    with scope:
                        stream.close()
                    raise
                except BaseException as thrown:
                    resume, given = stream.throw, thrown
        except StopIteration as stop:
            scope.call.end(None if scope.call.streamed else stop.value)
            return stop.value
        except BaseException as error:
            scope.call.end(error=error)
            raise

    return relay


def relaying_async(begin: Begin) -> Callable[..., AsyncGenerator[Any, Any]]:
    async def relay(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        scope, stream = begin(*args, **kwargs)
        step = _first_step(stream)
        try:
            while True:
                with scope:
                    chunk = await step
                scope.call.add_chunk(chunk)
                try:
                    step = stream.asend((yield chunk))
                except GeneratorExit:
                    with scope:
                        await stream.aclose()
                    raise
                except BaseException as thrown:
                    step = stream.athrow(thrown)
        except StopAsyncIteration:
            scope.call.end()
        except BaseException as error:
            scope.call.end(error=error)
            raise

    return relay


def _first_step(stream: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Hides the stream from the event loop, which would close it while its relay does too."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return stream.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
