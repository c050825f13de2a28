from contextlib import ExitStack
from pathlib import Path

import click
from rich.filesize import decimal

from data_assets.cli.options import config_option
from data_assets.terminal import printable


@click.command()
@config_option
@click.option(
    "--keep-days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="Spare what was current this recently, so that checkpoints still resume.",
)
@click.option("--dry-run", is_flag=True, help="List what would go, and delete nothing.")
def gc(config_file: Path, keep_days: float, dry_run: bool) -> None:
    """Delete the files that nothing refers to."""
    from data_assets.store.garbage import collect_garbage
    from data_assets.store.ownership import built_store

    store = built_store(config_file)
    with ExitStack() as stack:
        try:
            stack.enter_context(store.lock("store", wait=False))
        except BlockingIOError:
            click.echo("Waiting for a running build to end.", err=True)
            stack.enter_context(store.lock("store"))
        garbage = collect_garbage(store, keep_days, dry_run=dry_run)
    for path in garbage.paths if dry_run else ():
        click.echo(printable(str(path)))
    click.echo(f"{'Would delete' if dry_run else 'Deleted'} {len(garbage.paths):,} files, {decimal(garbage.size)}.")
