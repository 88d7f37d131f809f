"""Threads for work that Arrow and NumPy do without the interpreter's lock."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def mapped[S, T](
    function: Callable[[S], T], items: Iterable[S], n_threads: int
) -> Generator[T, None, None]:
    """`map` on threads. Unlike `Executor.map`, it does not take in all of `items` at once."""
    with ThreadPoolExecutor(n_threads) as threads:
        pending: deque[Future[T]] = deque()
        for item in items:
            pending.append(threads.submit(function, item))
            if len(pending) > 2 * n_threads:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
