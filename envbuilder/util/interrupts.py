"""Ctrl-C, SIGTERM and SIGHUP as one KeyboardInterrupt, raised where it can be cleaned up after."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = [getattr(signal, n) for n in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, n)]
_thread = threading.local()


@contextmanager
def handled() -> Iterator[None]:
    """Turn the signals into KeyboardInterrupt during a program's work, and then ignore them."""
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # `nohup` has its way.
            signal.signal(number, _interrupt)
    try:
        yield
    finally:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_IGN)


@contextmanager
def deferred() -> Iterator[None]:
    """Hold an interrupt back until the end of a short block."""
    if getattr(_thread, "pending", None) is not None:  # An outer block already does.
        yield
        return
    _thread.pending = pending = list[int]()
    try:
        yield
    finally:
        _thread.pending = None
        if pending:
            raise KeyboardInterrupt


def _interrupt(number: int, _frame: object) -> None:
    error = sys.exc_info()[1]
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    if error:  # A second interrupt must not cut short the cleaning up after the first.
        return
    if (pending := getattr(_thread, "pending", None)) is None:
        raise KeyboardInterrupt
    pending.append(number)
