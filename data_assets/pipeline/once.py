"""A result that several nodes of one build share."""

import threading
from collections.abc import Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class Once(Generic[Result]):
    """The first thread to ask for a key makes its result, while the others wait."""

    def __init__(self) -> None:
        self._locks: dict[str, threading.Lock] = {}
        self._results: dict[str, Result] = {}

    def get(self, key: str, make: Callable[[], Result]) -> Result:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._results:
                self._results[key] = make()
            return self._results[key]
