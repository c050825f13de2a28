"""A check is a query for the rows that should not exist."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from string import Template
from typing import Any, Literal

from data_assets.store.manifests import Finding, Verdict

MAX_EXAMPLES = 5


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    sql: str  # `$name` stands for a number: in a chunk check from the inputs' reports, else also from the counts.
    scope: Literal["chunk", "partition"] = "chunk"  # A chunk check runs once for each chunk, and is cached with it.
    blocking: bool = True
    tolerance: float = 0  # The share of the count named by `per` that the query may return.
    per: str = "documents"

    @property
    def proves_work_wrong(self) -> bool:
        return self.blocking and not self.tolerance

    def bound(self, facts: Mapping[str, Any]) -> "Check":
        numbers = {name: "NULL" if v is None else v for name, v in facts.items() if isinstance(v, int | float | None)}
        return replace(self, sql=Template(self.sql).safe_substitute(numbers))

    def judge(self, findings: Sequence[Finding], counts: Mapping[str, int]) -> Verdict:
        found, total = sum(finding.rows for finding in findings), counts.get(self.per, 0)
        examples = [example for finding in findings for example in finding.examples][:MAX_EXAMPLES]
        detail = f"{found:,} found in {total:,} {self.per}"
        if self.tolerance and total:
            detail += f" ({found / total:.2%}; the limit is {self.tolerance:.2%})"
        return Verdict(self.name, found <= self.tolerance * total, self.blocking, detail, self.sql, examples)
