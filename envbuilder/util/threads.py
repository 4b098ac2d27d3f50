"""Work in threads, which ends when its caller leaves.

Only the main thread sees Ctrl-C, and no thread can be stopped from outside. So whatever may wait
for long says how to cut the wait short, with `on_cancel` or `abandonable`.
"""

import functools
import sysconfig
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import ParamSpec, TypeVar

_P = ParamSpec("_P")
_T = TypeVar("_T")
_R = TypeVar("_R")


class Cancelled(BaseException):
    """Unwinds a thread whose work is no longer wanted, as KeyboardInterrupt does the main one."""


class Threads:
    """Leaving the block cancels the work that is unfinished, and waits until it has unwound.

    with Threads() as threads:
        download = threads.start(fetch, url)
        ...
        download.result()
    """

    def __init__(self, at_once: int = 32) -> None:
        # Before Python 3.12, a second thread may read this table while the first is filling it.
        sysconfig.get_config_vars()
        self._pool = ThreadPoolExecutor(at_once)
        self._lock = threading.Lock()
        self._cancelled = False
        self._stops: list[Callable[[], object]] = []
        self._exits = ExitStack()

    def __enter__(self) -> "Threads":
        self._exits.enter_context(on_cancel(self._cancel))  # This may be in a thread itself.
        self._exits.enter_context(self._pool)
        self._exits.callback(self._cancel)
        return self

    def __exit__(self, *_: object) -> None:
        self._exits.close()

    def start(self, work: Callable[_P, _R], *args: _P.args, **kwargs: _P.kwargs) -> Future[_R]:
        def in_turn() -> _R:
            _current.set(self)
            check_cancelled()
            return work(*args, **kwargs)

        return self._pool.submit(copy_context().run, in_turn)

    def map(self, work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
        """Return the results in order. The first failure is raised without waiting for the rest."""
        futures = [self.start(work, item) for item in items]
        for future in as_completed(futures):
            future.result()
        return [future.result() for future in futures]

    def _cancel(self) -> None:
        with self._lock:
            self._cancelled = True
            stops = self._stops.copy()
        for stop in stops:
            stop()


_current: ContextVar[Threads | None] = ContextVar("threads", default=None)


def check_cancelled() -> None:
    """Raise `Cancelled` if this work is no longer wanted. A long loop calls it now and then."""
    if (threads := _current.get()) and threads._cancelled:
        raise Cancelled


@contextmanager
def on_cancel(stop: Callable[[], object]) -> Iterator[None]:
    """Have another thread call `stop` if this work is cancelled, and then raise `Cancelled`."""
    threads = _current.get()
    if threads is None:
        yield
        return
    with threads._lock:
        check_cancelled()
        threads._stops.append(stop)
    try:
        yield
    finally:
        with threads._lock:
            threads._stops.remove(stop)
    check_cancelled()


def abandonable(call: Callable[_P, _R]) -> Callable[_P, _R]:
    """Let cancelled work leave behind a call that cannot be stopped and changes nothing.

    Otherwise Ctrl-C would wait out a stalled request's time limit, and its retries.
    """

    @functools.wraps(call)
    def wrapper(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        if _current.get() is None:
            return call(*args, **kwargs)
        future: Future[_R] = Future()
        over = threading.Event()

        def run() -> None:
            try:
                future.set_result(call(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)
            over.set()

        with on_cancel(over.set):
            # Not in a pool, for whose threads Python waits when it exits.
            threading.Thread(target=copy_context().run, args=(run,), daemon=True).start()
            over.wait()
        return future.result()

    return wrapper
