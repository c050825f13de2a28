"""What a format's writer is given, and what it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from data_assets.exports.destination import Destination
from data_assets.exports.threads import Threads
from data_assets.loading.phases import MixtureSnapshot
from data_assets.loading.snapshot import Snapshot, input_of
from data_assets.mixtures.report import SPLIT
from data_assets.store.hashing import digest
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File
from data_assets.tokenization.pretrained import portable_config

TOKENIZER_FOLDER = "tokenizer"
_ORDER = 2  # Raise it when a seed gives another order.


@dataclass(frozen=True)
class ExportJob:
    snapshot: Snapshot
    splits: Sequence[str]
    destination: Destination
    seed: int
    threads: Threads
    advance: Callable[[int], object]  # Told of the documents written.

    @property
    def mixture(self) -> MixtureSnapshot | None:
        """What the `train` split is made of, if it is a mixture."""
        return self.snapshot if isinstance(self.snapshot, MixtureSnapshot) and SPLIT in self.splits else None

    @property
    def fingerprint(self) -> str:
        """Changes with what is exported. Readers key their caches by path alone, so this must get into the key."""
        return digest(self.snapshot.name, self.splits, self.seed, _ORDER)[:12]

    def verified(self, file: File) -> Path:
        """An export outlives the store, and nothing checks it later, so all that it reads is hashed first."""
        objects = self.snapshot.store.objects
        objects.present(file)
        return objects.verified(file)


@dataclass(frozen=True)
class Usage:
    lines: list[str]  # How to read the export.
    record: dict[str, Any] = field(default_factory=dict)  # For `data_assets_export.json`.
    documents: dict[str, int] = field(default_factory=dict)  # By split, where it did not write each once.


def tokenizer_of(job: ExportJob) -> Manifest:
    return input_of(job.snapshot.store, job.snapshot.manifests[0], "tokenizer")


def copy_tokenizer(job: ExportJob) -> tuple[str, list[str]]:
    """Returns the path by which a trainer loads it, and what must be done first: it cannot load one from a URL."""
    manifest, destination = tokenizer_of(job), job.destination
    folder = job.verified(manifest.parts[0].files["tokenizer"])
    for file in sorted(path for path in folder.rglob("*") if path.is_file()):
        name = file.relative_to(folder).as_posix()
        data = portable_config(folder) if name == "tokenizer_config.json" else file.read_bytes()
        destination.write(f"{TOKENIZER_FOLDER}/{name}", data)
    if destination.folder:
        return destination.url(TOKENIZER_FOLDER), []
    local = f"./{TOKENIZER_FOLDER}-{manifest.id[:12]}"
    return local, [f"# First copy {destination.url(TOKENIZER_FOLDER)} to {local}, where the trainer starts."]
