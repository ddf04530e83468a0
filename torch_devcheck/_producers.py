"""Checking a function's results, also those that a generator or coroutine produces later."""

import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

Check = Callable[[object, str], None]  # of a value, under a name
Start = Callable[..., tuple[Any, Check]]  # calls the function, and says how to check its results


def _generator_function(start: Start) -> Callable[..., Any]:
    def checked(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner, check = start(*args, **kwargs)
        advance, given = inner.send, None
        try:
            while True:
                try:
                    item = advance(given)
                except StopIteration as end:
                    check(end.value, "result")
                    return end.value
                check(item, "item")
                try:
                    advance, given = inner.send, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    advance, given = inner.throw, error
        finally:
            inner.close()

    return checked


def _async_generator_function(start: Start) -> Callable[..., Any]:
    async def checked(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner, check = start(*args, **kwargs)
        advance, given = inner.asend, None
        try:
            while True:
                try:
                    item = await advance(given)
                except StopAsyncIteration:
                    return
                check(item, "item")
                try:
                    advance, given = inner.asend, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    advance, given = inner.athrow, error
        finally:
            await inner.aclose()

    return checked


def _coroutine_function(start: Start) -> Callable[..., Any]:
    async def checked(*args: Any, **kwargs: Any) -> Any:
        inner, check = start(*args, **kwargs)
        check(result := await inner, "result")
        return result

    return checked


_PRODUCERS: list[tuple[Callable[[Any], bool], type, Callable[[Start], Callable[..., Any]]]] = [
    (inspect.isgeneratorfunction, types.GeneratorType, _generator_function),
    (inspect.isasyncgenfunction, types.AsyncGeneratorType, _async_generator_function),
    (inspect.iscoroutinefunction, types.CoroutineType, _coroutine_function),
]


def checking_wrapper(function: Callable[..., Any], start: Start) -> Callable[..., Any]:
    """Of the same kind as `function`, since ``torch.no_grad()`` and many others ask which it is."""
    for is_of_this_kind, _, make in _PRODUCERS:
        if is_of_this_kind(function):
            return make(start)

    producers = _PRODUCERS  # the wrapper cannot see this module's names

    def checked(*args: Any, **kwargs: Any) -> Any:
        result, check = start(*args, **kwargs)
        for _, kind, make in producers:
            if isinstance(result, kind):
                return make(lambda: (result, check))()
        check(result, "result")
        return result

    # TorchScript and fx read the wrapped function's source, but look its names up in the wrapper's
    # globals. Dynamo counts recompilations by code object, so each wrapper gets its own.
    names = getattr(function, "__globals__", globals())
    return types.FunctionType(checked.__code__.replace(), names, closure=checked.__closure__)
