"""A `pretrained:` setting names a folder, which is keyed by its content, or else a repository on the Hub."""

from collections.abc import Collection
from pathlib import Path

from data_assets.errors import UserError
from data_assets.pipeline.stage import Stage
from data_assets.store.fingerprints import fingerprints, stamp
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.refs import Node


def pretrained_folder(stage: Stage, name: str | None, holding: str) -> Path | None:
    if not name:
        return None
    if (folder := stage.config.resolve(name)).is_dir():
        return folder
    # A folder that has gone must not turn into somebody's repository of the same name.
    built = stage.store.current(Node(stage.asset))
    if folder.exists() or name.startswith((".", "/", "~")) or (built and built.report.get("folder") == name):
        raise UserError(f"pretrained: {folder} is not a folder. Name the folder that holds {holding}.")
    return None


def folder_content(store: Store, asset: str, folder: Path, endings: Collection[str]) -> str:
    """The hash of the folder's files that have one of these endings."""
    files = {str(path): stamp(path.stat()) for path in folder.iterdir() if path.suffix in endings}
    return digest({Path(path).name: content for path, content in fingerprints(store, asset, files).items()})


def folder_report(name: str | None, folder: Path | None) -> dict[str, str | None]:
    return {"folder": name} if folder else {}
