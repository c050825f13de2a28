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
    text, passed_over = first_config(paths or (".",), config_file)
    config_file.parent.mkdir(parents=True, exist_ok=True)
    config_file.write_text(text, "utf-8")
    option = "" if config_file == Path("data_assets.yaml") else f" -c {config_file}"
    click.echo(printable(f"Wrote {config_file}. Look it over, then run: data-assets build{option}"))
    if passed_over:
        more = f" and {len(passed_over) - 3:,} more" * (len(passed_over) > 3)
        hint = "To train on data files that lie among code, give them a source of their own."
        click.echo(printable(f"In no source: {', '.join(passed_over[:3])}{more}. {hint}"))
