"""A check is a query for the rows that should not exist. Assets declare the built-in ones, and the config adds more."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from string import Template
from typing import Any, Literal

import msgspec

from data_assets.config.quality import Checks, CustomCheck
from data_assets.errors import UserError, suggest
from data_assets.store.hashing import digest, hash_bytes
from data_assets.store.manifests import AssetKey, Finding, Verdict
from data_assets.store.refs import Node
from data_assets.store.schema import Views, views_in

MAX_EXAMPLES = 5
HELD_OUT = "held-out documents"

Facts = Mapping[str, Any]
Lineage = Mapping[AssetKey, Collection[AssetKey]]  # Each asset, in the order of building, and all it is made from.

_TEXT_OR_COMMENT = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
_TABLE = re.compile(r'(?:\bfrom\s|\bjoin\s|,)\s*"?(\w+)', re.IGNORECASE)


@dataclass(frozen=True)
class Bounds:
    """On `count`, or on `count / per`, as multiples of `against` if that is given. All three name facts."""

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

    def hold(self, facts: Facts) -> bool:
        reading = self.read(facts)
        return not reading or reading["low"] <= reading["value"] <= reading["high"]

    def describe(self, facts: Facts) -> str:
        if self.historic and self.hold(facts):
            return "no sudden change"
        return self.reading.format(**reading) if (reading := self.read(facts)) else "nothing to measure"


@dataclass(frozen=True)
class Check:
    name: str
    description: str
    sql: str  # `$name` stands for a number: in a chunk check from the inputs' reports, else also from the counts.
    # chunk: run by the worker that makes each chunk, and cached with it. partition: run once over all chunks.
    # counts: decided by `bounds`; the query runs only to show a failure.
    scope: Literal["chunk", "partition", "counts"] = "chunk"
    blocking: bool = True
    tolerance: float = 0  # The share of the count named by `per` that the query may return.
    per: str = "documents"
    bounds: Bounds | None = None
    blames_data: bool = False  # What it finds lies in the data, so doing the work again would not help.
    sampled: bool = False  # Its view holds only a few documents of each chunk.
    advice: str = ""  # What to do when it fails.

    @property
    def proves_work_wrong(self) -> bool:
        return self.blocking and not self.tolerance and not self.blames_data

    def needs_query(self, facts: Facts) -> bool:
        """Whether it has to run over the whole partition, or the counts have decided it."""
        if self.bounds:
            return not self.bounds.hold(facts)
        return self.scope == "partition" and (self.per != HELD_OUT or facts[HELD_OUT] > 0)

    def bound(self, facts: Facts) -> "Check":
        if self.bounds:
            facts = {**facts, "low": None, "high": None, **(self.bounds.read(facts) or {})}
        numbers = {name: "NULL" if v is None else v for name, v in facts.items() if isinstance(v, int | float | None)}
        return replace(self, sql=Template(self.sql).safe_substitute(numbers))

    def judge(self, findings: Sequence[Finding], facts: Facts) -> Verdict:
        examples = [example for finding in findings for example in finding.examples][:MAX_EXAMPLES]
        if error := next((finding.error for finding in findings if finding.error), None):
            passed, detail = False, f"it could not run: {error}"
        elif self.bounds:
            passed, detail = self.bounds.hold(facts), self.bounds.describe(facts)
        else:
            found, total = sum(finding.rows for finding in findings), facts.get(self.per, 0)
            passed = found == 0 or (total > 0 and found / total <= self.tolerance)
            detail = f"{found:,} found in {'a small sample of ' if found and self.sampled else ''}{total:,} {self.per}"
            if self.tolerance and total:
                detail += f" ({found / total:.2%}; the limit is {self.tolerance:.2%})"
        return Verdict(self.name, passed, self.blocking, detail, self.sql, examples)


warning = partial(Check, blocking=False, blames_data=True)  # For data that may be right, but seldom is.


def bounded(name: str, description: str, sql: str, bounds: Bounds, advice: str = "") -> Check:
    return warning(name, description, sql, "counts", bounds=bounds, advice=advice)


def rate(count: str, per: str, limit: float) -> Bounds:
    return Bounds(count, per, f"{{value:.2%}} of {per} are {count}; the limit is {{high:.2%}}", high=limit)


def checks_key(checks: Sequence[Check]) -> str:
    """All that decides their verdicts, and none of their wording."""
    limits = [(c.blocking, c.tolerance, c.per, c.bounds and replace(c.bounds, reading="")) for c in checks]
    return digest(queries_key(checks), limits)


def queries_key(checks: Sequence[Check]) -> str:
    return digest([(check.name, check.sql) for check in checks])


def format_1_key(checks: Sequence[Check]) -> str:
    """What manifests of release 0.2 have in place of `checks_key`. Their verdicts stand for as long as it matches."""
    fields = [
        {"gauge" if name == "bounds" else name: value for name, value in list(asdict(check).items())[:9]}
        for check in checks
    ]
    return hash_bytes(msgspec.json.encode([fields]))


def configured(
    limits: Checks, built_in: Sequence[Check], asset: AssetKey, lineage: Lineage, views: Views
) -> list[Check]:
    """An asset's checks, after the config's `block`, `skip` and `custom`."""
    checks = [
        replace(check, blocking=True) if check.name in limits.block else check
        for check in built_in
        if check.blocking or check.name not in limits.skip
    ]
    for name, custom in limits.custom.items():
        if _asset_of(name, custom, lineage, views) in (asset, asset.kind):
            if any(check.name == name for check in checks):
                raise UserError(f"checks.custom.{name}: {asset} has a built-in check of that name")
            sql = custom.sql.strip().rstrip(";").replace("$", "$$")
            checks.append(
                Check(name, custom.description, sql, "partition", custom.blocking, custom.max_rate, blames_data=True)
            )
    return checks


def require_warnings(names: Sequence[str], known: Sequence[Check]) -> None:
    warnings = [check.name for check in known if not check.blocking]
    for name in names:
        if name not in warnings:
            for check in (check for check in known if check.name == name):
                problem = f"checks: {name} always blocks, and `block` and `skip` are for warnings."
                raise UserError(f"{problem} {check.advice}".strip())
            raise UserError(f"checks: there is no warning {name!r}; {suggest(name, warnings)}")


def _asset_of(name: str, custom: CustomCheck, lineage: Lineage, views: Views) -> str:
    """Refuses a check that could never fail, because it would see no rows or would not run at all."""
    tables = _TABLE.findall(_TEXT_OR_COMMENT.sub(" ", custom.sql))
    kinds = {views[table].kind for table in map(str.lower, tables) if table in views}
    where = f"checks.custom.{name}"
    if not kinds and not custom.asset:
        raise UserError(f"{where} reads none of the views, which are {', '.join(views)}")
    readable = {  # By asset and by kind, for those that have views.
        word: {each.kind for each in [asset, *upstream]}
        for asset, upstream in lineage.items()
        for word in (asset.kind, asset)
        if any(view.kind == asset.kind for view in views.values())
    }
    for needed in filter(None, [custom.asset, *sorted(kinds)]):
        if needed not in readable:
            raise UserError(
                f"{where}: this project has no asset {needed!r} to check; {suggest(needed, list(readable))}"
            )
    asset = custom.asset or max(kinds, key=list(readable).index)
    if unseen := sorted(kinds - readable[asset]):
        raise UserError(f"{where} runs on {asset}, so it cannot read {unseen[0]}, which {asset} is not made from")
    return asset


def scoped(sql: str, node: Node, views: Views) -> str:
    """The query as it must be written to find the same rows in the whole store. Keys never hold a quote."""
    narrowed = [
        f"{name} AS (FROM {name} WHERE partition = '{node.partition}'"
        + (f" AND {view.label} = '{node.key.name}')" if node.key.name and view.label else ")")
        for name, view in views_in(sql, views).items()
    ]
    if not narrowed or not node.partition:
        return sql
    return f"WITH {', '.join(narrowed)} " + (sql if sql.upper().startswith(("SELECT", "FROM")) else f"FROM (\n{sql}\n)")


def command_for(verdict: Verdict, config_file: Path | None = None) -> str:
    """The command that lists what the check found."""
    # Double quotes read better around SQL, where the shell leaves them alone.
    quoted = shlex.quote(verdict.sql) if re.search(r'["$`!]|\\(\\|\n|$)', verdict.sql) else f'"{verdict.sql}"'
    return f"data-assets sql --failed {quoted}" + (f" -c {shlex.quote(str(config_file))}" if config_file else "")


def explain(verdict: Verdict, checks: Sequence[Check]) -> str:
    advice = [check.advice for check in checks if check.name == verdict.name and check.advice]
    return "\n  ".join([f"check {verdict.name}: {verdict.detail}", *verdict.examples, command_for(verdict), *advice])
