"""The folder of a store's Dagster instance, and which manifests an instance knows. This does not import Dagster."""

import atexit
import shutil
import tempfile
from functools import cache
from importlib import resources
from pathlib import Path

from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.refs import Node

CONFIG_VARIABLE = "DATA_ASSETS_CONFIG"  # Names the config file that `definitions` loads.
_LEDGER = "recorded.txt"


def prepare_home(store: Store) -> Path:
    """`DAGSTER_HOME` for the store. Its `dagster.yaml` is written once, and is then the user's to edit."""
    store.create()
    if not (settings := store.dagster_home / "dagster.yaml").exists():
        write_atomically(settings, resources.files(__package__).joinpath("dagster.yaml").read_bytes())
    return _plain_path(store.dagster_home)


@cache
def _plain_path(folder: Path) -> Path:
    """Dagster puts the path into a database URL unescaped, so one with `?` or `%` is reached through a link."""
    if not {"?", "%"} & set(str(folder)):
        return folder
    link = Path(tempfile.mkdtemp(), "dagster")
    link.symlink_to(folder)
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    return link


def recorded_manifests(store: Store) -> set[str]:
    """The manifests that the store's own instance shows. A killed build may publish one and not get to tell."""
    return read_ledger(store.dagster_home)


def read_ledger(home: Path) -> set[str]:
    """The manifest that the instance in `home` was last told of, for each node."""
    lines = (home / _LEDGER).read_text("utf-8", "replace").splitlines() if (home / _LEDGER).exists() else []
    return set({node: manifest_id for node, _, manifest_id in (line.partition(" ") for line in lines if line)}.values())


def note_recorded(home: Path, manifest: Manifest) -> None:
    with (home / _LEDGER).open("a", encoding="utf-8") as ledger:
        # The first newline ends any line that a full disk cut short.
        ledger.write(f"\n{Node(manifest.asset, manifest.partition)} {manifest.id}\n")
