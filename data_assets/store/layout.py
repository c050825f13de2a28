"""The store's folder, and what lives where in it. Nothing in it records the folder's own path, so it can be moved."""

import copy
import os
import re
import shlex
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Self

import msgspec

from data_assets.config.project import CONFIG_NAME, Config, load_config
from data_assets.errors import UserError
from data_assets.store.copies import LATEST_NAME, NEVER_PUSHED, CopiedManifests, CopiedObjects
from data_assets.store.durable import locked, write_atomically
from data_assets.store.manifests import FORMAT_VERSION, Manifest, Manifests, require_known_format
from data_assets.store.objects import Objects
from data_assets.store.receipts import Receipts, Retrains
from data_assets.store.refs import Node, Refs
from data_assets.store.releases import Release, ReleasedRefs, Releases

MARKER_NAME = "data_assets_store.json"
EXPORT_RECORD_NAME = "data_assets_export.json"
COPY_MARKER = msgspec.json.encode({"format": FORMAT_VERSION, "pushed": True})


def is_copy(marker: bytes, place: Path | str) -> bool:
    """Whether `push` wrote the store that has this marker."""
    try:
        require_known_format(marker, place)
    except msgspec.DecodeError:
        raise UserError(f"{place}/{MARKER_NAME} is damaged. Restore it from a backup.") from None
    return "pushed" in msgspec.json.decode(marker)


class Store:
    is_remote = False

    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.location = str(self.root)
        self.scratch = self.root / "scratch"  # Work in progress; `gc` empties it.
        self.cache = self.root / "cache"  # Only saves time, and may be deleted.
        self.dagster_home = self.root / "dagster"
        self.objects = Objects(self.root / "objects", self.scratch, self.root / "damaged")
        self.manifests = Manifests(self.root / "manifests")
        self.receipts = Receipts(self.root / "receipts")
        self.retrains = Retrains(self.root / "retrains")
        self.refs = Refs(self.root / "refs")
        self.releases = Releases(self.root)
        self.release: Release | None = None  # The one that is being read, in place of the refs.
        if self.root.is_file():
            raise UserError(f"{self.root} is a file, and a store is a folder.")
        self.is_copy = self.exists() and is_copy((self.root / MARKER_NAME).read_bytes(), self.root)

    def at(self, name: str | None) -> Self:
        """The store as a release has it, for reading. A pushed store has only releases, and gives the last pushed."""
        if name is None and self.is_copy and not self.release:
            if not (self.root / LATEST_NAME).exists():
                raise UserError(f"no push to {self.root} has finished yet.")
            name = (self.root / LATEST_NAME).read_text("utf-8", "replace")
        if name is None:
            return self
        store = copy.copy(self)
        store.release = release = self.releases.get(name)
        store.refs = ReleasedRefs(self.refs.folder, release.served)
        if release.copy:
            store.objects = CopiedObjects(self.objects.folder, self.scratch, self.objects.damage)
            store.manifests = CopiedManifests(store.objects, release, self.releases.all)
        return store

    def require_pushed(self, asset: str) -> None:
        """Or an asset that `push --select` left out would seem empty. Of a kind, such as `shards`, one is enough."""
        if not (release := self.release):
            return
        nodes = [node for node, _ in release.manifests if asset in (node.asset, node.key.kind)]
        if not nodes or not release.served.keys().isdisjoint(nodes):
            return
        if nodes[0].key.kind in NEVER_PUSHED:
            raise UserError(f"{asset} is never pushed. Read it in the project that built it.")
        command = shlex.join(["data-assets", "push", release.name, self.location, "--select", asset])
        raise UserError(f"{asset} was not pushed to {self.location}. In the project that built it, run `{command}`.")

    def exists(self) -> bool:
        return (self.root / MARKER_NAME).is_file()

    def create(self) -> None:
        if self.is_copy:
            raise UserError(f"{self.location} was written by `data-assets push`, and is read-only.")
        if self.exists():
            return
        # `gc` may then take all below the root for the store's own. The second look allows for a rival build.
        if any(not entry.name.startswith((".", "lost+found")) for entry in self.root.glob("*")) and not self.exists():
            raise UserError(f"{self.root} already holds other files. Set `store:` to a new or empty folder.")
        write_atomically(self.root / MARKER_NAME, msgspec.json.encode({"format": FORMAT_VERSION}))
        write_atomically(self.root / ".gitignore", b"*\n")

    def lock(self, name: str, *, shared: bool = False, wait: bool = True) -> AbstractContextManager[None]:
        self.create()
        return locked(self.root / "locks" / f"{name}.lock", shared=shared, wait=wait)

    def writing(self) -> AbstractContextManager[None]:
        """Held by whatever adds to the store. `gc` takes it exclusively."""
        return self.lock("store", shared=True)

    def current(self, node: Node) -> Manifest | None:
        manifest_id = self.refs.get(node).current
        return self.manifests.read(manifest_id) if manifest_id else None


_OWNER_NAME = "owner.txt"  # The config's path from the store.


def store_of(config: Config) -> Store:
    """A store belongs to one config, since another's build would retire its partitions and take over its tokenizer.

    A config that has been moved, renamed or pointed elsewhere has given its store up.
    """
    store = Store(config.resolve(config.store))
    owner = None
    with suppress(OSError, UserError):
        path = (store.root / os.fsdecode((store.root / _OWNER_NAME).read_bytes())).resolve()
        if not path.samefile(config.file) and store.root.samefile((other := load_config(path)).resolve(other.store)):
            owner = path
    if owner:
        raise UserError(f"{store.root} is the store of {owner}. Give {config.file.name} its own with `store:`.")
    return store


def claim(store: Store, config: Config) -> None:
    path = os.fsencode(os.path.relpath(config.file.resolve(), store.root.resolve()))
    if not (record := store.root / _OWNER_NAME).exists() or record.read_bytes() != path:
        write_atomically(record, path)


def built_store(location: Path) -> tuple[Store, Path | None]:
    """The store of a config, of a folder that holds one, or in a folder; and that config, if there is one."""
    if re.match(r"[a-zA-Z][\w+.-]+:/", str(location)) and not location.exists():
        raise UserError("a command reads a config or a store's folder. `open_store` reads a URL, from Python.")
    path = location.expanduser().absolute()
    if (path / MARKER_NAME).is_file():
        return Store(path), None
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a config file, its folder, or a store's folder.")
    config_file = path / CONFIG_NAME if path.is_dir() else path
    if not (store := store_of(load_config(config_file))).exists():
        raise UserError(f"nothing is built in {store.root} yet. Run `data-assets build`.")
    return store, config_file


def readable_store(location: Path, release: str | None = None) -> tuple[Store, Path | None]:
    """As `built_store`, at a release if one is named. No config can outdate a release, so then none is given."""
    store, config_file = built_store(location)
    return store.at(release), None if release is not None else config_file
