"""The Dagster instance that lives in a store. Importing this does not import Dagster."""

from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store

CONFIG_VARIABLE = "DATA_ASSETS_CONFIG"  # Names the config file that `definitions` loads.


def prepare_home(store: Store) -> Path:
    """`DAGSTER_HOME` for the store. Its `dagster.yaml` is written once, and is then the user's to edit."""
    store.create()
    if not (settings := store.dagster_home / "dagster.yaml").exists():
        write_atomically(settings, resources.files(__package__).joinpath("dagster.yaml").read_bytes())
    return store.dagster_home


def recorded_manifests(store: Store) -> set[str]:
    """The manifests that Dagster has been told of. A build that is killed may publish one and not get to tell."""
    ledger = store.dagster_home / "recorded.txt"
    return set(ledger.read_text().split()) if ledger.exists() else set()


def note_recorded(store: Store, manifest_ids: Iterable[str]) -> None:
    with (prepare_home(store) / "recorded.txt").open("a") as ledger:
        ledger.write("".join(f"\n{manifest_id}\n" for manifest_id in manifest_ids))
