"""The objects and manifests of a store that `push` wrote.

A pushed manifest keeps its id, so a loader's state fits both stores, but not its content: it has no examples of text,
and lists the files that travelled. So it is verified through the release, which names the object that holds it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import zstandard

from data_assets.errors import UserError
from data_assets.store.credentials import without_secrets
from data_assets.store.hashing import canonical_json, hash_bytes
from data_assets.store.manifests import LostManifestError, Manifest, Manifests
from data_assets.store.objects import File, Objects
from data_assets.store.releases import Release

LATEST_NAME = "latest.txt"  # The release that was pushed last.
PACK_SUFFIX = ".manifests"
NEVER_PUSHED = ("raw", "steps", "duplicates")  # Kinds of asset. Only their manifests travel.


def absent(place: object) -> UserError:
    return UserError(
        f"{place} is missing or damaged. If `push --select` left its asset out, push that too. "
        "Otherwise delete the file, and push the release again."
    )


@dataclass(frozen=True)
class CopiedObjects(Objects):
    def present(self, file: File) -> Path:
        if not self.holds(file):
            raise absent(self.path(file))
        return self.path(file)

    def read(self, file: File) -> bytes:
        """A small object, verified."""
        if hash_bytes(data := self.present(file).read_bytes()) != file.hash:
            raise absent(self.path(file))
        return data


def public_settings(manifest: Manifest) -> dict[str, Any]:
    """With no credentials, nor the hash that a step keeps of its own: guesses could be tested against that."""
    return {name: value for name, value in without_secrets(manifest.recipe.settings).items() if name != "credentials"}


def pack(manifests: Iterable[Manifest]) -> bytes:
    """One object for an asset, so that a reader makes one request however many partitions there are."""
    return zstandard.compress(canonical_json(list(manifests)))


def _packs_of(release: Release) -> dict[str, File]:
    return {id_: release.copy.manifests[node.asset] for node, id_ in release.manifests} if release.copy else {}


class CopiedManifests(Manifests):
    def __init__(self, objects: CopiedObjects, release: Release, others: Callable[[], list[Release]]) -> None:
        self._objects, self._release, self._others = objects, release, others
        self._packs = _packs_of(release)
        self._unpacked: dict[str, Manifest] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return CopiedManifests, (self._objects, self._release, self._others)

    def path(self, manifest_id: str) -> Path:
        return self._objects.path(self._pack(manifest_id))

    def _pack(self, manifest_id: str) -> File:
        if manifest_id not in self._packs:  # A mixture's state may go on with the data of an earlier release.
            for other in self._others():
                self._packs = _packs_of(other) | self._packs
        if manifest_id not in self._packs:
            raise LostManifestError(f"manifest {manifest_id} is in none of the pushed releases")
        return self._packs[manifest_id]

    def read(self, manifest_id: str) -> Manifest:
        if manifest_id not in self._unpacked:
            data = zstandard.decompress(self._objects.read(self._pack(manifest_id)))
            manifests = msgspec.json.decode(data, type=list[Manifest], dec_hook=lambda kind, text: kind(text))
            self._unpacked = {manifest.id: manifest for manifest in manifests} | self._unpacked
        return self._unpacked[manifest_id]
