"""What an asset builds with: its inputs, and the means to have units done, reused and checked."""

import queue
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import msgspec

from data_assets.engine.checks import HELD_OUT, Check, queries_key, scoped
from data_assets.engine.work import Job, Needs, Task, Unit, Work, find, note_file, progress_file, reusable
from data_assets.engine.workers import Workers
from data_assets.errors import OutOfMemoryError, UserError
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import LostManifestError, Manifest, Part, Recipe, SourceFile, Verdict
from data_assets.store.objects import File
from data_assets.store.receipts import Receipt
from data_assets.store.refs import Node
from data_assets.store.schema import Piece, Views, pieces_of, views_in

Progress = Callable[[Node, float, float], None]  # Bytes done, and bytes to do.

_REPORT_SECONDS = 0.25
_IN_FLIGHT_PER_SLOT = 2


@dataclass(frozen=True)
class Output:
    parts: list[Part]
    report: msgspec.Struct | Mapping[str, Any] = field(default_factory=dict)
    sources: list[SourceFile] = field(default_factory=list)


@dataclass
class Cost:
    """Of building one node. It is reported, not stored."""

    units_run: int = 0
    units_reused: int = 0
    bytes_run: int = 0
    seconds: float = 0


@dataclass
class Context:
    store: Store
    node: Node
    recipe: Recipe
    inputs: Mapping[str, Manifest]  # By asset: this partition's upstream manifests, and those with no partition.
    partitions: Sequence[Manifest]  # For an asset with no partition: its upstream in each partition that it reads.
    checks: Sequence[Check]
    views: Views
    workers: Workers
    progress: Progress
    cost: Cost = field(default_factory=Cost)

    @property
    def partition(self) -> str:
        return self.node.partition or ""

    def run(self, units: Sequence[Unit], *, checked: bool = True) -> list[Part]:
        """The parts that the units give, in order. Those on the way to an asset's output are not `checked`."""
        return [part for parts in self.run_each(units, checked=checked) for part in parts]

    def run_each(self, units: Sequence[Unit], *, checked: bool = True) -> list[list[Part]]:
        """As `run`, with a list for each unit."""
        return self._run(units, [c.bound(self._facts) for c in self.checks if checked and c.scope == "chunk"])

    def map_chunks(self, work: Work, roles: Sequence[str], needs: Needs = "core") -> Output:
        """One unit for each chunk, whose output follows from the settings and from the inputs' files of these roles."""
        shared = [manifest.parts[0] for manifest in self.inputs.values() if manifest.is_fitted]
        units = []
        for parts in zip(*(manifest.parts for manifest in self.inputs.values() if manifest.partition), strict=True):
            files = {role: file for part in [*parts, *shared] for role, file in part.files.items() if role in roles}
            hashes = {role: file.hash for role, file in files.items()}
            key = digest(self.node.asset, self.recipe.version, self.recipe.settings, [hashes])
            units.append(Unit(key, work, files, parts[0].bytes, needs))
        return Output(self.run(units))

    def fit(self, work: Work, reads: Sequence[File] = (), size: int = 0, needs: Needs = "machine") -> Output:
        """The fitted artefact. Its key has no data and no version in it, so only settings and `--retrain` move it."""
        key = digest(self.node.asset, self.recipe.settings, {name: m.data_version for name, m in self.inputs.items()})
        if receipt := self.store.receipts.get(key) or self._published_fit():
            for file in receipt.parts[0].files.values():
                if not self.store.objects.holds(file):
                    raise UserError(
                        f"{self.store.objects.path(file)} is missing or damaged. Restore it from a backup and run "
                        f"`data-assets verify`, or run `data-assets build --select {self.node.asset} --retrain`, "
                        "which changes all that is made from it."
                    )
            self.cost.units_reused += 1
            return Output(receipt.parts, receipt.parts[0].report)
        inputs = {role: file for m in self.inputs.values() for role, file in m.parts[0].files.items()}
        fitted_on = {str(manifest.partition): manifest.data_version for manifest in self.partitions}
        try:
            unit = Unit(key, partial(_fit, work, fitted_on), inputs, size, needs, reads)
            (parts,) = self._run([unit], (), fitted=True)
        except OutOfMemoryError:
            if not reads:
                raise
            advice = "the worker that was fitting it ran out of memory, or died. Lower its `sample_mb`."
            raise OutOfMemoryError(advice) from None
        return Output(parts, parts[0].report)

    def judge(self, parts: Sequence[Part], counts: Mapping[str, int]) -> list[Verdict]:
        """From what the units found, from the counts, and from queries over the finished parts."""
        documents = counts.get("documents", 0)
        facts = {"documents": 0, "rows": 0} | self._facts | dict(counts)
        facts["all documents"] = documents + counts.get("dropped", 0)
        facts[HELD_OUT] = documents - counts.get("documents:train", 0)
        if any(check.bounds and check.bounds.historic for check in self.checks):
            facts["earlier_bytes"] = self._earlier_bytes(parts)
        checks = [check.bound(self._facts if check.scope == "chunk" else facts) for check in self.checks]
        if whole := [check for check in checks if check.needs_query(facts)]:
            parts = [*parts, *replace(self, cost=Cost())._run([self._query_unit(whole, parts)], ())[0]]
        return [
            replace(check, sql=scoped(check.sql, self.node, self.views)).judge(
                [part.findings[check.name] for part in parts if check.name in part.findings], facts
            )
            for check in checks
        ]

    @property
    def _facts(self) -> dict[str, Any]:
        return {name: value for manifest in self.inputs.values() for name, value in manifest.report.items()}

    def _published_fit(self) -> Receipt | None:
        current = self.store.current(self.node)
        if current and (current.recipe.settings, current.recipe.inputs) == (self.recipe.settings, self.recipe.inputs):
            return Receipt(current.parts, "")
        return None

    def _earlier_bytes(self, parts: Sequence[Part]) -> int | None:
        """The size of the last served version that held other data, so that a repeated build finds the same."""
        ref, files = self.store.refs.get(self.node), [part.files for part in parts]
        with suppress(LostManifestError):
            for manifest_id in filter(None, [ref.current, *sorted(ref.history, key=ref.history.__getitem__)[::-1]]):
                manifest = self.store.manifests.read(manifest_id)
                if [part.files for part in manifest.parts] != files:
                    return manifest.counts.get("bytes")
        return None

    def _query_unit(self, checks: Sequence[Check], parts: Sequence[Part]) -> Unit:
        """Its views hold the files of this node and of all that it was made from."""
        sources = [*self.inputs.values(), *self.partitions]
        lineage = {m.id: m for source in sources for m in self.store.manifests.lineage(source).values()}
        listed = [(self.node, parts), *((Node(m.asset, m.partition), m.parts) for m in lineage.values())]
        views = views_in(" ".join(check.sql for check in checks), self.views)
        pieces = {name: pieces_of(view, listed) for name, view in views.items()}
        files = [file for listed in pieces.values() for piece in listed for file in piece.files.values()]
        return Unit(digest(self.node, queries_key(checks), pieces), partial(_find, checks, views, pieces), reads=files)

    def _run(self, units: Sequence[Unit], checks: Sequence[Check], fitted: bool = False) -> list[list[Part]]:
        done: dict[str, list[Part]] = {}
        missing: dict[str, Unit] = {}
        wanted, views = queries_key(checks), views_in(" ".join(check.sql for check in checks), self.views)
        for unit in units:
            if (receipt := reusable(self.store, unit.key, checks)) and receipt.checks == wanted:
                done[unit.key] = receipt.parts
            else:
                missing[unit.key] = unit
        self.cost.units_reused += len(done)
        jobs = [Job(self.store.root, self.node, unit, checks, views, fitted) for unit in missing.values()]
        for unit, parts in self._dispatch(jobs):
            done[unit.key] = parts
            self.cost.units_run += 1
            self.cost.bytes_run += unit.size
        return [done[unit.key] for unit in units]

    def _dispatch(self, jobs: Sequence[Job]) -> Iterator[tuple[Unit, list[Part]]]:
        """Each unit's parts, as it ends. A bounded number are in flight, and the first error ends them all."""
        total, finished, reported = sum(job.unit.size for job in jobs), 0, 0.0
        # Largest first, so that no worker is left alone with a long unit at the end.
        waiting = iter(sorted(jobs, key=lambda job: -job.unit.size))
        running: dict[Future[list[Part]], Unit] = {}
        ended: queue.SimpleQueue[Future[list[Part]]] = queue.SimpleQueue()
        try:
            while True:
                for job in islice(waiting, max(_IN_FLIGHT_PER_SLOT * self.workers.slots - len(running), 0)):
                    running[future := self.workers.submit(job)] = job.unit
                    future.add_done_callback(ended.put)
                if not running:
                    return
                if total and time.monotonic() - reported >= _REPORT_SECONDS:
                    self.progress(self.node, finished + sum(map(self._bytes_done, running.values())), total)
                    reported = time.monotonic()
                try:
                    future = ended.get(timeout=_REPORT_SECONDS)
                except queue.Empty:
                    continue
                finished += (unit := running.pop(future)).size
                if isinstance(future.exception(), OutOfMemoryError):
                    self._blame(unit)
                yield unit, future.result()
        finally:
            for future in running:
                future.cancel()

    def _blame(self, unit: Unit) -> None:
        """A worker that died in the user's code has left a note of where."""
        with suppress(FileNotFoundError):
            where = (path := note_file(self.store, unit.key)).read_text().partition("\n")[0]
            path.unlink()
            raise UserError(f"{where} when its worker died, by a crash or for lack of memory.")

    def _bytes_done(self, unit: Unit) -> float:
        with suppress(FileNotFoundError, ValueError):
            return unit.size * float(progress_file(self.store, unit.key).read_bytes())
        return 0


def _fit(work: Work, fitted_on: dict[str, str], task: Task) -> list[Part]:
    (part,) = work(task)
    return [Part(part.files, part.counts, part.report | {"fitted_on": fitted_on})]


def _find(checks: Sequence[Check], views: Views, pieces: Mapping[str, Sequence[Piece]], task: Task) -> list[Part]:
    return [Part(findings=find(task.store, checks, views, pieces, task.read))]
