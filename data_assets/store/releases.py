"""A release is a name for one manifest of each asset and partition. It is written once, and never changed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import msgspec

from data_assets.errors import UserError, suggest
from data_assets.store.durable import sync, write_atomically
from data_assets.store.hashing import canonical_json, digest
from data_assets.store.manifests import require_known_format
from data_assets.store.objects import File
from data_assets.store.refs import Node, Ref, Refs

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.+-]{0,99}")


class Copy(msgspec.Struct, frozen=True):
    """What `push` adds to a release."""

    assets: list[str]  # Those whose files were pushed.
    manifests: dict[str, File]  # By asset: those of all its partitions, in one object.
    folders: dict[str, list[str]]  # The members of each object that is a folder.


class Release(msgspec.Struct, frozen=True):
    format: int
    name: str
    created: str  # ISO 8601, in UTC.
    manifests: list[tuple[Node, str]]
    config: str  # YAML, with no credentials.
    files: dict[str, File]  # The user's steps, by their paths from the config.
    copy: Copy | None = None
    seal: str = ""  # The hash of all the rest.

    @property
    def served(self) -> dict[Node, str]:
        return {node: id_ for node, id_ in self.manifests if not self.copy or node.asset in self.copy.assets}

    def encoded(self) -> bytes:
        return canonical_json(msgspec.structs.replace(self, seal=self._hash()))

    def _hash(self) -> str:
        return digest(msgspec.structs.replace(self, seal=""))

    @staticmethod
    def decoded(data: bytes, place: str) -> "Release":
        try:
            require_known_format(data, place)
            if (release := msgspec.json.decode(data, type=Release)).seal == release._hash():
                return release
        except msgspec.DecodeError:
            pass
        raise UserError(f"{place} is damaged. Restore it, or delete it.")


def release_path(name: str) -> str:
    """From the store's root."""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise UserError(f"{name!r} cannot name a release. Use up to 100 letters, digits and _ . + -, such as v1.0.")
    return f"releases/{name}.json"


def no_release(name: str, place: object, known: Iterable[str]) -> UserError:
    return UserError(f"there is no release {name!r} in {place}; {suggest(name, sorted(known))}")


@dataclass(frozen=True)
class Releases:
    """Whoever adds or deletes one holds the store's `releases` lock."""

    root: Path  # Of the store.

    def names(self) -> list[str]:
        return sorted(path.stem for path in self.root.glob("releases/*.json") if _NAME.fullmatch(path.stem))

    def all(self) -> list[Release]:
        return sorted(map(self.get, self.names()), key=lambda release: release.created)

    def get(self, name: str) -> Release:
        return Release.decoded((path := self._existing(name)).read_bytes(), str(path))

    def require_new(self, name: str) -> None:
        release_path(name)
        for other in self.names():
            if other.casefold() == name.casefold():  # Some file systems ignore case.
                raise UserError(
                    f"there is a release {other!r} already, and a release cannot change. Choose another name."
                )

    def add(self, release: Release) -> None:
        self.require_new(release.name)
        write_atomically(self.root / release_path(release.name), release.encoded())

    def delete(self, name: str) -> None:
        (path := self._existing(name)).unlink()
        sync(path.parent)

    def _existing(self, name: str) -> Path:
        if not (path := self.root / release_path(name)).is_file():
            raise no_release(name, self.root, self.names())
        return path


@dataclass(frozen=True)
class ReleasedRefs(Refs):
    """The refs as a release has them, for readers."""

    served: dict[Node, str]

    def get(self, node: Node) -> Ref:
        manifest_id = self.served.get(node)
        return Ref(manifest_id, manifest_id, changes=[(0, manifest_id)]) if manifest_id else Ref()

    def all(self, asset: str = "") -> dict[Node, Ref]:
        nodes = (node for node in self.served if not asset or node.path.startswith(f"{asset}/"))
        return {node: self.get(node) for node in sorted(nodes, key=lambda node: node.path)}

    def put(self, node: Node, ref: Ref) -> None:
        raise UserError("a release cannot be changed")
