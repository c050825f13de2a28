"""Weights whose keys are partitions or globs. No partition's name holds a glob's characters."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from data_assets.errors import UserError, suggest


def is_glob(key: str) -> bool:
    return not set(key).isdisjoint("*?[")


def has_weight(partition: str, phases: Iterable[Mapping[str, float]]) -> bool:
    """Whether any of these weights may take of it."""
    try:
        return any(partition in Weights(given) for given in phases)
    except UserError:  # It matches two globs, which the build then reports.
        return True


@dataclass(frozen=True)
class Weights:
    """It contains the partitions whose weight is above 0. A partition's own name overrides a glob."""

    given: Mapping[str, float]

    def __contains__(self, partition: object) -> bool:
        key = self._key_of(str(partition))
        return key is not None and self.given[key] > 0

    def require_matches(self, partitions: Collection[str]) -> None:
        used = set(map(self._key_of, partitions))
        for key in (key for key in self.given if key not in used):
            problem = (
                f"no partition takes its weight from {key!r}" if is_glob(key) else f"there is no partition {key!r}"
            )
            raise UserError(f"{problem}; {suggest(key, sorted(partitions))}")

    def by_partition(self, sizes: Mapping[str, int], split: str) -> dict[str, float]:
        """The weights above 0, in order of name. A glob's is shared in proportion to `sizes`."""
        keys = {name: str(self._key_of(name)) for name in sorted(sizes) if name in self}
        totals: Counter[str] = Counter()
        for name, key in keys.items():
            totals[key] += sizes[name]
        for key in (key for key, total in totals.items() if not total):
            raise UserError(f"partition {key!r} has a weight but nothing to serve in split {split!r}")
        return {name: self.given[key] * (sizes[name] / totals[key]) for name, key in keys.items() if sizes[name]}

    def _key_of(self, partition: str) -> str | None:
        if partition in self.given:
            return partition
        globs = [key for key in self.given if is_glob(key) and fnmatchcase(partition, key)]
        if len(globs) > 1:
            raise UserError(
                f"partition {partition!r} matches both {globs[0]!r} and {globs[1]!r}. "
                "Narrow one of them, or give the partition a weight of its own."
            )
        return globs[0] if globs else None
