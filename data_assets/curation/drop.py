"""How a step says why it drops a document."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Drop:
    """What a `map` may return in place of None, and a `filter` in place of False, to give a reason."""

    reason: str

    def __bool__(self) -> bool:
        return False
