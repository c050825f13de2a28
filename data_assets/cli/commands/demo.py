import shlex
import shutil
import sys
from pathlib import Path

import click

_NEXT = (
    "status",
    'sql "SELECT partition, count(*), sum(length) FROM shards GROUP BY ALL"',
    "ui",
)


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="demo")
def demo(folder: Path) -> None:
    """Write and build a project over text that is on this machine."""
    from data_assets.cli.building import run_build
    from data_assets.cli.demo_project import write_demo_project

    config_file = write_demo_project(folder)
    run_build(config_file)
    program = "data-assets" if shutil.which("data-assets") else shlex.quote(sys.argv[0])
    click.echo("\nNext, try:")
    for arguments in _NEXT:
        click.echo(f"  {program} {arguments} -c {shlex.quote(str(config_file))}")
