"""One version of one asset in one partition. It holds no time or place, so equal builds give equal ids."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import msgspec

from data_assets.errors import UserError
from data_assets.store.durable import write_atomically
from data_assets.store.hashing import canonical_json, digest, hash_bytes
from data_assets.store.objects import File

FORMAT_VERSION = 1

Report = TypeVar("Report", bound=msgspec.Struct)


class AssetKey(str):
    """An asset's name in commands and in the store: its kind, and a name if the kind has several (`shards/bpe`)."""

    @property
    def kind(self) -> str:
        return self.partition("/")[0]

    @property
    def name(self) -> str:
        return self.partition("/")[2]


class SourceFile(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    path: str  # Inside the source, with forward slashes.
    size: int
    hash: str
    split: str = "train"  # Empty for an archive whose members' paths decide.
    downloaded: bool = False  # It lies in the store, as the object with this hash.
    # Which rows are read: a sample at `rate`, less the first `skip` of those, up to `take`.
    rate: float = 1.0
    skip: int = 0
    take: int | None = None


def id_prefix(partition: str, path: str) -> str:
    """A document's id is this, a hyphen and its row."""
    return digest(partition, path)[:16]


class Finding(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a check's query returned: how many rows, and the first few."""

    rows: int
    examples: list[str]
    error: str = ""  # Why it could not run.


class Part(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """One chunk as an asset has it, or a fitted artefact. A partition's assets list their parts in the same order."""

    files: dict[str, File] = {}  # By role, such as "documents" or "rejects".
    counts: dict[str, int] = {}
    report: dict[str, Any] = {}
    findings: dict[str, Finding] = {}  # By check; those that found nothing are left out.

    @property
    def documents(self) -> int:
        return self.counts.get("documents", 0)

    @property
    def bytes(self) -> int:
        return self.counts.get("bytes", 0)


class Verdict(msgspec.Struct, frozen=True):
    name: str
    passed: bool
    blocking: bool
    detail: str
    sql: str
    examples: list[str]


class Recipe(msgspec.Struct, frozen=True):
    """All that a manifest was made from. An asset is fresh while its recipe is the one the config asks for."""

    version: int
    settings: dict[str, Any]
    inputs: dict[str, str]  # Manifest ids by asset or, for one that reads all partitions, by asset and partition.
    checks: str


class Manifest(msgspec.Struct, frozen=True, weakref=True):
    format: int
    asset: AssetKey
    partition: str | None
    recipe: Recipe
    counts: dict[str, int]
    report: dict[str, Any]
    verdicts: list[Verdict]
    parts: list[Part]
    sources: list[SourceFile]
    id: str = ""  # The hash of the stored form, which has this field empty.

    @property
    def failures(self) -> list[Verdict]:
        return [verdict for verdict in self.verdicts if verdict.blocking and not verdict.passed]

    @property
    def files(self) -> list[File]:
        return [part.files[role] for part in self.parts for role in sorted(part.files)]  # As they are stored.

    @property
    def is_fitted(self) -> bool:
        return "retrains" in self.recipe.settings

    def typed_report(self, kind: type[Report]) -> Report:
        return msgspec.convert(self.report, kind)

    def breakdown(self, count: str) -> dict[str, int]:
        """The shares of a count, such as documents by split. They are stored as `count:share`."""
        return {name.partition(":")[2]: n for name, n in self.counts.items() if name.startswith(f"{count}:")}

    @property
    def data_version(self) -> str:
        """Changes only when the data does."""
        return digest([file.hash for file in self.files], self.sources)


class _Header(msgspec.Struct):
    format: int


_decode = msgspec.json.Decoder(Manifest, dec_hook=lambda kind, text: kind(text)).decode


def total_counts(parts: Iterable[Part | Manifest]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for part in parts:
        totals.update(part.counts)
    return dict(totals)


def require_known_format(data: bytes, path: Path | str) -> None:
    if (found := msgspec.json.decode(data, type=_Header).format) > FORMAT_VERSION:
        raise UserError(
            f"{path} has store format {found}, and this release reads up to {FORMAT_VERSION}. Upgrade data-assets."
        )


class LostManifestError(UserError):
    """The manifest's file is missing or altered."""


class Manifests:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        # A large partition's manifest takes a hundred megabytes, so those who hold one share it.
        self._held: WeakValueDictionary[str, Manifest] = WeakValueDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifests, (self.folder,)

    def path(self, manifest_id: str) -> Path:
        return self.folder / f"{manifest_id}.json"

    def write(self, manifest: Manifest) -> Manifest:
        data = canonical_json(manifest)
        manifest_id = hash_bytes(data)
        # A reader's lease is on the file that is there, so that is replaced only if it is wrong.
        if not (path := self.path(manifest_id)).exists() or path.read_bytes() != data:
            write_atomically(path, data)
        return self._held.setdefault(manifest_id, msgspec.structs.replace(manifest, id=manifest_id))

    def read(self, manifest_id: str) -> Manifest:
        if held := self._held.get(manifest_id):
            return held
        path = f"{self.folder}/{manifest_id}.json"  # Not a `Path`: a plan reads thousands.
        try:
            with open(path, "rb", buffering=0) as stream:
                require_known_format(data := stream.readall(), path)
        except (FileNotFoundError, msgspec.DecodeError):
            raise LostManifestError(f"manifest {manifest_id} is missing or unreadable") from None
        if hash_bytes(data) != manifest_id:
            raise LostManifestError(f"manifest {manifest_id} has been altered")
        manifest = _decode(data)
        return self._held.setdefault(manifest_id, msgspec.structs.replace(manifest, id=manifest_id))

    def lineage(self, manifest: Manifest) -> dict[str, Manifest]:
        """The manifest and all it was made from in its partition or in none, by asset, nearest first."""
        found: dict[str, Manifest] = {manifest.asset: manifest}
        waiting = [manifest]
        for descendant in waiting:
            for asset, manifest_id in descendant.recipe.inputs.items():
                if asset not in found and "[" not in asset:
                    found[asset] = self.read(manifest_id)
                    waiting.append(found[asset])
        return found

    def stored_bytes(self, manifest: Manifest) -> int:
        """It may list files of its inputs, and those are not its own."""
        files = set(manifest.files)
        for manifest_id in manifest.recipe.inputs.values():
            with suppress(LostManifestError):
                files.difference_update(self.read(manifest_id).files)
        return sum(file.size for file in files)
