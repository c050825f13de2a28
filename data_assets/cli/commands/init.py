from pathlib import Path

import click

from data_assets.cli.options import config_option
from data_assets.errors import UserError
from data_assets.terminal import printable


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@config_option
def init(paths: tuple[str, ...], config_file: Path) -> None:
    """Write a short, commented config for these files, folders or URLs (default: this folder)."""
    from data_assets.cli.first_config import first_config

    if config_file.exists():
        raise UserError(f"{config_file} already exists. Edit it, or name another file with -c.")
    text = first_config(paths or (".",), config_file)
    config_file.parent.mkdir(parents=True, exist_ok=True)
    config_file.write_text(text, "utf-8")
    option = "" if config_file == Path("data_assets.yaml") else f" -c {config_file}"
    click.echo(printable(f"Wrote {config_file}. Look it over, then run: data-assets build{option}"))
