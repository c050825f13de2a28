import json
import os
from pathlib import Path

import click

from data_assets.cli.options import config_option
from data_assets.errors import UserError


@click.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@config_option
def init(paths: tuple[Path, ...], config_file: Path) -> None:
    """Write a short, commented config for these sources."""
    if config_file.exists():
        raise UserError(f"{config_file} already exists. Edit it, or name another file with -c.")
    lines = ["sources:  # Each name is a partition."]
    for path in paths or [Path()]:
        location = os.path.relpath(path, config_file.parent)
        lines += [f"  {path.resolve().name.partition('.')[0]}:", f"    path: {json.dumps(location)}"]
    config_file.write_text("\n".join(lines) + "\n", "utf-8")
    click.echo(f"Wrote {config_file}. Next: data-assets build")
