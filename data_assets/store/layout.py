"""The store's folder, and what lives where in it. Nothing in it records the folder's own path, so it can be moved."""

import os
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import msgspec

from data_assets.config.project import CONFIG_NAME, Config, load_config
from data_assets.errors import UserError
from data_assets.store.durable import locked, write_atomically
from data_assets.store.manifests import FORMAT_VERSION, Manifest, Manifests, require_known_format
from data_assets.store.objects import Objects
from data_assets.store.receipts import Receipts, Retrains
from data_assets.store.refs import Node, Refs

MARKER_NAME = "data_assets_store.json"
EXPORT_RECORD_NAME = "data_assets_export.json"


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.scratch = self.root / "scratch"  # Work in progress; `gc` empties it.
        self.cache = self.root / "cache"  # Only saves time, and may be deleted.
        self.dagster_home = self.root / "dagster"
        self.objects = Objects(self.root / "objects", self.scratch, self.root / "damaged")
        self.manifests = Manifests(self.root / "manifests")
        self.receipts = Receipts(self.root / "receipts")
        self.retrains = Retrains(self.root / "retrains")
        self.refs = Refs(self.root / "refs")
        if self.root.is_file():
            raise UserError(f"{self.root} is a file, and a store is a folder.")
        if self.exists():
            require_known_format((self.root / MARKER_NAME).read_bytes(), self.root)

    def exists(self) -> bool:
        return (self.root / MARKER_NAME).is_file()

    def create(self) -> None:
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
    path = location.expanduser().absolute()
    if (path / MARKER_NAME).is_file():
        return Store(path), None
    if not path.exists():
        raise UserError(f"{path} does not exist. Name a config file, its folder, or a store's folder.")
    config_file = path / CONFIG_NAME if path.is_dir() else path
    if not (store := store_of(load_config(config_file))).exists():
        raise UserError(f"nothing is built in {store.root} yet. Run `data-assets build`.")
    return store, config_file
