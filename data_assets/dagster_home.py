"""The folder of a store's own Dagster instance. A build with nothing to do uses it, so it imports no Dagster."""

import atexit
import re
import shutil
import tempfile
from functools import cache
from importlib import resources
from pathlib import Path

import yaml

from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store

CONFIG_VARIABLE = "DATA_ASSETS_CONFIG"  # Names the config file that `data_assets.definitions` loads.
_FORMAT_1_MODULE = "data_assets.orchestration.instance"


def prepare_home(store: Store) -> Path:
    """`DAGSTER_HOME` for the store. Its `dagster.yaml` is written once, and is then the user's to edit."""
    store.create()
    if not (settings := store.dagster_home / "dagster.yaml").exists():
        write_atomically(settings, resources.files(__package__).joinpath("orchestration/dagster.yaml").read_bytes())
    elif _FORMAT_1_MODULE in (text := settings.read_text("utf-8")):
        write_atomically(settings, _without_instance_class(text).encode())
    return _plain_path(store.dagster_home)


def _without_instance_class(text: str) -> str:
    """Stores of release 0.2 name a class that is gone. The user's other settings and comments stay."""
    try:
        entries = getattr(yaml.compose(text), "value", ())
    except yaml.YAMLError:
        return text  # Dagster says what is wrong with it.
    for key, value in entries:
        if key.value == "instance_class" and any(inner.value == _FORMAT_1_MODULE for _, inner in value.value):
            end = value.end_mark if value.flow_style else value.value[-1][1].end_mark
            return text[: key.start_mark.index] + re.sub(r"\A,?[ \t]*\n*", "", text[end.index :])
    return text


@cache
def _plain_path(folder: Path) -> Path:
    """Dagster puts the path into a database URL unescaped, so one with `?` or `%` is reached through a link."""
    if not {"?", "%"} & set(str(folder)):
        return folder
    link = Path(tempfile.mkdtemp(), "dagster")
    link.symlink_to(folder)
    atexit.register(shutil.rmtree, link.parent, ignore_errors=True)
    return link
