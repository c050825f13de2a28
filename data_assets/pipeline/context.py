"""What a stage builds with: its inputs, and the means to have work done or reused."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from data_assets.errors import OutOfMemoryError, UserError
from data_assets.pipeline.dispatch import dispatch
from data_assets.pipeline.work import Job, Needs, Task, Unit, checks_digest, reusable
from data_assets.pipeline.workers import Workers
from data_assets.quality.check import Check
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, Recipe
from data_assets.store.objects import File
from data_assets.store.receipts import Receipt
from data_assets.store.refs import Node

Progress = Callable[[Node, float, float], None]  # Bytes done, and bytes to do.


@dataclass
class Effort:
    """What a build of one node cost. It is reported, not stored."""

    units_run: int = 0
    units_reused: int = 0
    bytes_run: int = 0
    seconds: float = 0


@dataclass
class Context:
    store: Store
    node: Node
    recipe: Recipe
    inputs: Mapping[str, Manifest]  # By asset: this partition's upstream manifests, and fitted ones.
    training: Sequence[Manifest]  # For a fitted stage: its partitioned upstream, in every partition it is fitted on.
    checks: Sequence[Check]
    workers: Workers
    progress: Progress
    effort: Effort = field(default_factory=Effort)

    @property
    def partition(self) -> str:
        return self.node.partition or ""

    @property
    def facts(self) -> dict[str, Any]:
        """The numbers that chunk checks may name."""
        return {name: value for manifest in self.inputs.values() for name, value in manifest.report.items()}

    def key(self, *decided_by: object) -> str:
        """A work key. The stage, its version and its settings are already in it."""
        return digest(self.node.asset, self.recipe.version, self.recipe.settings, decided_by)

    def unit(
        self, work: Callable[[Task], list[Part]], inputs: Mapping[str, File], size: int, needs: Needs = "core"
    ) -> Unit:
        """A unit whose output follows from its input files and the stage's settings alone."""
        return Unit(self.key({role: file.hash for role, file in inputs.items()}), work, inputs, size, needs)

    def run(self, units: Sequence[Unit], *, checked: bool = True) -> list[Part]:
        """The parts that the units give, in order. Steps on the way to a stage's output are not `checked`."""
        checks = [check.bound(self.facts) for check in self.checks if checked and check.scope == "chunk"]
        return self._run(units, checks, self.effort)

    def fit(self, work: Callable[[Task], list[Part]], size: int = 0, needs: Needs = "machine") -> Part:
        """The fitted artefact. Its key has no data and no version in it, so only settings and `--retrain` move it."""
        fitted_inputs = {asset: manifest.data_version for asset, manifest in self.inputs.items()}
        key = digest(self.node.asset, self.recipe.settings, fitted_inputs)
        receipt = self.store.receipts.get(key) or self._published_fit()
        if receipt is None:
            inputs = {role: file for m in self.inputs.values() for role, file in m.parts[0].files.items()}
            fitted_on = {str(manifest.partition): manifest.data_version for manifest in self.training}
            work = partial(_fit, work, fitted_on)
            try:
                return self._run([Unit(key, work, inputs, size, needs)], (), self.effort, fitted=True)[0]
            except OutOfMemoryError:
                if not self.training:
                    raise
                raise OutOfMemoryError(
                    "the worker that was fitting it ran out of memory, or died. Lower its `sample_mb`."
                ) from None
        for file in receipt.parts[0].files.values():
            if not self.store.objects.holds(file):
                raise UserError(
                    f"{self.store.objects.path(file)} is missing or damaged. Restore it from a backup and run "
                    "`data-assets verify`, or run "
                    f"`data-assets build --select {self.node.asset} --retrain`, which changes all that is made from it."
                )
        self.effort.units_reused += 1
        return receipt.parts[0]

    def _published_fit(self) -> Receipt | None:
        current = self.store.current(self.node)
        if current and (current.recipe.settings, current.recipe.inputs) == (self.recipe.settings, self.recipe.inputs):
            return Receipt(current.parts, "")
        return None

    def _run(self, units: Sequence[Unit], checks: Sequence[Check], effort: Effort, fitted: bool = False) -> list[Part]:
        done: dict[str, list[Part]] = {}
        missing: dict[str, Unit] = {}
        wanted = checks_digest(checks)
        for unit in units:
            if (receipt := reusable(self.store, unit.key, checks)) and receipt.checks == wanted:
                done[unit.key] = receipt.parts
            else:
                missing[unit.key] = unit
        effort.units_reused += len(done)
        jobs = [Job(self.store.root, self.node, unit, checks, fitted) for unit in missing.values()]
        for unit, parts in dispatch(self.store, self.workers, jobs, partial(self.progress, self.node)):
            done[unit.key] = parts
            effort.units_run += 1
            effort.bytes_run += unit.size
        return [part for unit in units for part in done[unit.key]]


def _fit(work: Callable[[Task], list[Part]], fitted_on: dict[str, str], task: Task) -> list[Part]:
    (part,) = work(task)
    return [Part(part.files, part.counts, part.report | {"fitted_on": fitted_on})]
