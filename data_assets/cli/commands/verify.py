from pathlib import Path

import click

from data_assets.cli.options import config_option
from data_assets.errors import UserError
from data_assets.terminal import printable


@click.command()
@config_option
def verify(config_file: Path) -> None:
    """Hash every file again, and have the next build redo what is damaged."""
    from rich.progress import Progress

    from data_assets.cli.display import console
    from data_assets.store import verification
    from data_assets.store.ownership import built_store
    from data_assets.store.snapshots import FITTED_KINDS, kind_of

    store, errors = built_store(config_file), console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        bar = bars.add_task("hashing")
        hashed, damage = verification.verify(store, lambda done, total: bars.update(bar, completed=done, total=total))
    for each in damage:
        if kind_of(each.node.asset) in FITTED_KINDS and store.objects.folder in each.path.parents:
            advice = "restore it from a backup and verify again; a build never refits it unasked"
        else:
            advice = (
                "`data-assets build` repairs it"
                if each.is_latest
                else "of an earlier version, which no build makes again"
            )
        click.echo(printable(f"{each.node} {each.problem}: {each.path} ({advice})"))
    if damage:
        raise UserError(f"{len(damage):,} of the store's files are missing or altered.")
    click.echo(f"All {hashed:,} files are intact.")
