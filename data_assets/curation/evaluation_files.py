"""The files that `decontaminate` names. Planning lists them, so this module imports nothing heavy."""

from pathlib import Path

from data_assets.errors import UserError
from data_assets.sources.listing import LocalSource
from data_assets.store.fingerprints import fingerprints
from data_assets.store.layout import Store
from data_assets.store.origins import SourceFile

Placed = tuple[SourceFile, str]  # A file, and where it lies.


def list_evaluation(store: Store, location: Path) -> list[Placed]:
    try:
        listing = LocalSource(location).listing()
    except UserError as error:
        raise UserError(f"selection.decontaminate: {error.args[0]}") from None
    places = {path: f"{listing.root}/{path}" for path in listing.stamps}
    hashes = fingerprints(store, f"evaluation {location}", {places[path]: listing.stamps[path] for path in places})
    return [(SourceFile(path, listing.stamps[path][0], hashes[place]), place) for path, place in places.items()]
