from pathlib import Path

import click

from data_assets.cli.options import config_option, json_option
from data_assets.startup import import_arrow_without_pandas


@click.command()
@click.argument("query")
@config_option
@json_option
@click.option("--failed", is_flag=True, help="Read the latest builds even where they failed a blocking check.")
def sql(query: str, config_file: Path, as_json: bool, failed: bool) -> None:
    """Query the store with DuckDB.

    The main views are documents, rejects, dropped, shards, entropies, patches and checks.
    """
    from data_assets.cli.results import print_json, print_table
    from data_assets.loading.reader import StoreReader

    import_arrow_without_pandas()
    (print_json if as_json else print_table)(StoreReader.open(config_file).sql(query, failed=failed))
