"""The declaration of an asset. Builds, SQL, checks, the command line and Dagster all follow from it.

To add one, write a subclass in the package that computes it, and name it in `graph.py`. Planning imports every
declaration, so heavy libraries are imported only inside the functions that use them.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from data_assets.config.project import Config
from data_assets.engine.checks import Check
from data_assets.engine.context import Context, Output
from data_assets.plots import Plot
from data_assets.store.layout import Store
from data_assets.store.manifests import AssetKey, Manifest, Verdict, total_counts
from data_assets.store.schema import Table

# partition: a version for each partition, usually a chunk at a time (`Context.map_chunks`).
# all: one version, made from every partition and made again when any of them changes.
# fitted: one version, made once. New data or a new release never refits it (`Context.fit`).
Scope = Literal["partition", "all", "fitted"]
Rows = Sequence[Mapping[str, str | int | float]]

_SHOWN_VALUES = 32


@dataclass(frozen=True)
class Section:
    """What `data-assets show` prints of one document in one asset."""

    fields: Sequence[tuple[str, str]]
    pieces: Sequence[str] = ()  # Its text, as the asset cuts it.
    text: str | None = None  # Its text from here on, if the asset changed it.
    dropped: bool = False


@dataclass(frozen=True)
class Document:
    id: str
    text: str
    columns: Mapping[str, Any]  # As its chunk has them.
    chunk: int  # That chunk's position among the parts of each manifest.
    row: int
    limit: int | None = None  # How many of its bytes are to be printed.

    @property
    def shown(self) -> bytes:
        return self.text.encode()[: self.limit].decode(errors="ignore").encode()


@dataclass(frozen=True)
class Objection:
    """Why a partition's new version fails a check beside those of the others."""

    verdict: Verdict  # It replaces the partition's own verdict of that name.
    partners: Sequence[str] = ()  # When one of these changes, the partition is judged again.
    withdraws: bool = False  # The served version is as bad, so it and all that is made from it leave service.


class Asset(ABC):
    kind: ClassVar[str]
    label: ClassVar[str | None] = None  # Where a config may have several of the kind: what their names stand for.
    scope: ClassVar[Scope] = "partition"
    version: ClassVar[int] = 1  # Raise it when the same inputs and settings give other bytes.
    tables: Sequence[Table] = ()
    # For the scope `all`: the asset whose served version it gets in place of a failing partition, so as not to wait.
    stand_in: ClassVar[str | None] = None
    judged_together: ClassVar[bool] = False  # A build publishes no partition before `objections` has seen them all.

    description: str
    upstream: Sequence[str] = ()
    external: Sequence[str] = ()  # Keys of the user's own Dagster assets that it reads.
    train_on: Sequence[str] | None = None  # For a fitted asset. Default: every partition.
    uses_gpu = False
    uses_numba = False  # Local workers then share one start of it.
    headline: Sequence[str] = ("documents",)  # The counts that `status` shows for the asset,
    by_partition: Mapping[str, str] = {}  # and for each partition, by their headings.

    def __init__(self, config: Config, store: Store, name: str = "") -> None:
        self.config, self.store = config, store
        self.key = AssetKey(f"{self.kind}/{name}" if name else self.kind)

    @classmethod
    def names(cls, config: Config) -> Iterable[str]:
        """Of the assets of this kind that the config calls for. A kind with no `label` has one, unnamed, or none."""
        return [""]

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        """Those of the asset of this name or, for a name that the config lacks, all that one might have."""
        return []

    def settings(self, partition: str | None) -> dict[str, Any]:
        """All that affects the bytes, beside the upstream assets, as JSON values."""
        return {}

    def reads(self, partition: str) -> bool:
        """For the scope `all`."""
        return True

    def objections(
        self, context: Context, drafts: Mapping[str, Manifest], served: Mapping[str, Manifest], failing: set[str]
    ) -> Mapping[str, Objection]:
        """All by partition: what this build would serve, what is served now, and those that it could not make."""
        return {}

    def validate(self) -> None:  # noqa: B027
        """Raise `UserError` for a setting that takes too long to check each time the config is read."""

    def outside_change(self, partition: str | None, built: Manifest | None) -> str | None:
        """How something outside the store and the config has changed since `built`, if it has.

        Raises `UserError` for as long as it rules a build out.
        """
        return None

    def files_outside(self) -> list[Path]:
        """The user's own code that it runs."""
        return []

    @abstractmethod
    def build(self, context: Context) -> Output:
        """Plan the units, and hand them to `context`. This runs in a thread of the build, so it touches no data."""

    def summary(self, manifests: Sequence[Manifest]) -> str:
        """What these partitions hold, in a few words."""
        counts = total_counts(manifests)
        shown = {name: counts[name] for name in self.headline if counts.get(name) or name == "documents" in counts}
        phrases = (f"{count:,} {name.removesuffix('s') if count == 1 else name}" for name, count in shown.items())
        return ", ".join(phrases).replace("_", " ")

    def ratios(self, counts: Mapping[str, int]) -> dict[str, float]:
        return {}

    def details(self, manifest: Manifest) -> dict[str, Rows]:
        """Small tables, by title, that `status` and Dagster show. They are made from the manifest alone."""
        return {}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, Plot | Rows]]:
        """What Dagster shows beside those. Each reads a few chunks at most."""
        return iter(())

    def comparison(self, manifests: Sequence[Manifest]) -> dict[str, Plot | Rows]:
        """What Dagster shows of every asset of the kind in every partition."""
        return {}

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section | None:
        """`lineage` starts with the asset's manifest."""
        return None


class FittedAsset(Asset):
    """Its report has a `summary`."""

    scope = "fitted"

    def summary(self, manifests: Sequence[Manifest]) -> str:
        return " ".join(manifest.report["summary"] for manifest in manifests)


def cut_section(lineage: Mapping[str, Manifest], unit: str, values: Sequence[int], pieces: Sequence[str]) -> Section:
    """For `Asset.show`: a text in pieces, the first of their ids or lengths, and the fits that cut it."""
    fields = [(next(iter(lineage)), f"{len(values):,} {unit}")]
    for name, manifest in lineage.items():
        if manifest.is_fitted:
            commit = f", commit {manifest.report['commit']}" if manifest.report.get("commit") else ""
            fields.append((name, f"version {manifest.data_version[:12]}{commit}: {manifest.report['summary']}"))
    first = " ".join(map(str, values[:_SHOWN_VALUES])) + " …" * (len(values) > _SHOWN_VALUES)
    return Section([*fields, ("ids" if unit == "tokens" else "lengths", first)], pieces)
