from pathlib import Path

import click

from data_assets.cli.options import config_option


@click.command()
@config_option
@click.option(
    "--select", "assets", multiple=True, metavar="ASSET", help="Only this asset and what it needs; repeatable."
)
@click.option("--partition", "partitions", multiple=True, metavar="KEY", help="Only this partition; repeatable.")
@click.option("--retrain", is_flag=True, help="Fit the selected tokenizers, model and threshold again.")
@click.option("--dry-run", is_flag=True, help="Say what would be built and why, and change nothing.")
def build(
    config_file: Path, assets: tuple[str, ...], partitions: tuple[str, ...], retrain: bool, dry_run: bool
) -> None:
    """Bring assets up to date, redoing only what changed."""
    from data_assets.cli.building import run_build

    run_build(config_file, assets, partitions, retrain=retrain, dry_run=dry_run)
