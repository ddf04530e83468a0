"""Checking a function's results, also those that a generator or coroutine produces later."""

import inspect
import types
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from typing import Any

Check = Callable[[object, str], None]  # of a value, under a name


def _checked_generator(inner: Generator[Any, Any, Any], check: Check) -> Generator[Any, Any, Any]:
    advance: Callable[[Any], Any] = inner.send
    given = None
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


async def _checked_async_generator(
    inner: AsyncGenerator[Any, Any], check: Check
) -> AsyncGenerator[Any, Any]:
    advance: Callable[[Any], Any] = inner.asend
    given = None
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


async def _checked_coroutine(inner: Coroutine[Any, Any, Any], check: Check) -> Any:
    check(result := await inner, "result")
    return result


def checking_results(result: Any, check: Check) -> Any:
    """`result`, checked now or, if it has yet to produce anything, as it does."""
    if isinstance(result, types.GeneratorType):
        return _checked_generator(result, check)
    if isinstance(result, types.AsyncGeneratorType):
        return _checked_async_generator(result, check)
    if isinstance(result, types.CoroutineType):
        return _checked_coroutine(result, check)
    check(result, "result")
    return result


def of_the_same_kind(function: Callable[..., Any], wrapper: Callable[..., Any]) -> Any:
    """`wrapper`, such that a framework which asks whether to await it gets the right answer."""
    if not inspect.iscoroutinefunction(function):
        return wrapper

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        return await wrapper(*args, **kwargs)

    return awaiting
