"""Decoding ahead of the network, with flat memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from itertools import count
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8


def map_ahead(
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int | None = None, threads: int | None = None
) -> Generator[Result, None, None]:
    """Like `map`, with `ahead` results made early in threads; by default one for each. One thread works in order."""
    threads = threads or min(_MOST_THREADS, os.cpu_count() or 1)
    pending: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > (ahead or threads):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def read_ahead(items: Generator[Item, None, None], ahead: int) -> Generator[Item, None, None]:
    """The same items, none of which may be None, made in a thread. Closing this closes `items`."""
    with closing(items), closing(map_ahead(lambda _: next(items, None), count(), ahead, threads=1)) as made:
        while (item := next(made)) is not None:
            yield item
