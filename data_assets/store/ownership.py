"""A store belongs to one config. Another's build would retire its partitions and take over its tokenizer."""

import os
from contextlib import suppress
from pathlib import Path

from data_assets.config.project import Config, load_config
from data_assets.errors import UserError
from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store

_OWNER_NAME = "owner.txt"  # The config's path from the store.


def store_of(config: Config) -> Store:
    """A config that has been moved, renamed or pointed elsewhere has given its store up."""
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


def built_store(config_file: Path) -> Store:
    if not (store := store_of(load_config(config_file))).exists():
        raise UserError(f"nothing is built in {store.root} yet. Run `data-assets build`.")
    return store
