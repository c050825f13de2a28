"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from data_assets.errors import UserError

if TYPE_CHECKING:
    from data_assets.store.layout import Store

config_option = click.option(
    "-c",
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    default="data_assets.yaml",
    metavar="FILE",
    help="The project's config.  [default: ./data_assets.yaml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def existing_store(config_file: Path) -> "Store":
    from data_assets.config.project import load_config
    from data_assets.store.layout import Store

    config = load_config(config_file)
    if not (store := Store(config.resolve(config.store))).exists():
        raise UserError(f"nothing is built in {store.root} yet. Run `data-assets build`.")
    return store
