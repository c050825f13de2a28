"""A check is a query for the rows that should not exist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import Template
from typing import Any, Literal

from data_assets.store.manifests import Finding, Verdict
from data_assets.store.view_names import words_in

MAX_EXAMPLES = 5
HELD_OUT = "held-out documents"

Facts = Mapping[str, Any]

# chunk: run by the worker that makes each chunk, and cached with it.
# partition: run once over all chunks. counts: settled by a gauge; the query runs only to show a failure.
Scope = Literal["chunk", "partition", "counts"]


@dataclass(frozen=True)
class Gauge:
    """Bounds on `count`, or on `count / per`, as multiples of `against` if that is given. All three name facts."""

    count: str
    per: str | None
    reading: str  # A format for `value`, `low` and `high`.
    low: float = 0
    high: float | None = None
    against: str | None = None
    historic: bool = False  # It looks at earlier builds, which must leave no trace in a manifest that passes.

    def read(self, facts: Facts) -> dict[str, float] | None:
        """None if there is nothing to measure."""
        per, scale = (facts.get(name) if name else 1 for name in (self.per, self.against))
        if not per or not scale:
            return None
        high = float("inf") if self.high is None else self.high * scale
        return {"value": facts.get(self.count, 0) / per, "low": self.low * scale, "high": high}

    def holds(self, facts: Facts) -> bool:
        reading = self.read(facts)
        return not reading or reading["low"] <= reading["value"] <= reading["high"]

    def describe(self, facts: Facts) -> str:
        if self.historic and self.holds(facts):
            return "no sudden change"
        return self.reading.format(**reading) if (reading := self.read(facts)) else "nothing to measure"


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    sql: str  # `$name` stands for a number: in a chunk check from the inputs' reports, else also from the counts.
    scope: Scope = "chunk"
    blocking: bool = True
    tolerance: float = 0  # The share of the count named by `per` that the query may return.
    per: str = "documents"
    gauge: Gauge | None = None
    blames_data: bool = False  # What it finds lies in the data, so doing the work again would not help.

    @property
    def proves_work_wrong(self) -> bool:
        return self.blocking and not self.tolerance and not self.blames_data

    def needs_query(self, facts: Facts) -> bool:
        """Whether it has to run over the whole partition, or the counts have settled it."""
        if self.gauge:
            return not self.gauge.holds(facts)
        return self.scope == "partition" and (self.per != HELD_OUT or facts[HELD_OUT] > 0)

    def bound(self, facts: Facts) -> "Check":
        if self.gauge:
            facts = {**facts, "low": None, "high": None, **(self.gauge.read(facts) or {})}
        numbers = {name: "NULL" if v is None else v for name, v in facts.items() if isinstance(v, int | float | None)}
        return replace(self, sql=Template(self.sql).safe_substitute(numbers))

    def judge(self, findings: Sequence[Finding], facts: Facts) -> Verdict:
        examples = [example for finding in findings for example in finding.examples][:MAX_EXAMPLES]
        if self.gauge:
            passed, detail = self.gauge.holds(facts), self.gauge.describe(facts)
        else:
            found, total = sum(finding.rows for finding in findings), facts.get(self.per, 0)
            passed = found == 0 or (total > 0 and found / total <= self.tolerance)
            sampled = found and "token_samples" in words_in(self.sql)
            detail = f"{found:,} found in {'a small sample of ' if sampled else ''}{total:,} {self.per}"
            if self.tolerance and total:
                detail += f" ({found / total:.2%}; the limit is {self.tolerance:.2%})"
        return Verdict(self.name, passed, self.blocking, detail, self.sql, examples)
