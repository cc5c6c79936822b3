"""Warnings that point at the user's own line."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_recorded: ContextVar[list[str]] = ContextVar("recorded")


@contextmanager
def recording() -> Iterator[list[str]]:
    """List the warnings that `warn` issues meanwhile, whether or not a filter hides them."""
    token = _recorded.set([])
    try:
        yield _recorded.get()
    finally:
        _recorded.reset(token)


def warn(message: str) -> None:
    """Issue a `UserWarning` from the first caller outside this library."""
    _recorded.get([]).append(message)
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("bnn_ppl."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
