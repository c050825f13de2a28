"""Options that several commands take."""

from pathlib import Path

import click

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
