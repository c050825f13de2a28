"""Work on all cores, with its results in order. Arrow, NumPy, BLAKE3 and the system calls let go of Python's lock."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from data_assets.machine import default_workers

Item = TypeVar("Item")
Result = TypeVar("Result")


class Threads:
    def __init__(self) -> None:
        self._count = default_workers()
        self._pool = ThreadPoolExecutor(self._count)

    def map(self, work: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1) -> Iterator[Result]:
        """Unlike an executor's, it holds only `ahead` results for each thread."""
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self._pool.submit(work, item))
            if len(pending) > ahead * self._count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
