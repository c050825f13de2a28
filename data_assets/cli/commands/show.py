from pathlib import Path

import click

from data_assets.cli.options import config_option
from data_assets.startup import import_arrow_without_pandas

_SHOWN_BYTES = 1500


@click.command()
@click.argument("document_id", metavar="ID")
@config_option
@click.option("--all", "whole", is_flag=True, help=f"Print all of the text, not its first {_SHOWN_BYTES:,} bytes.")
def show(document_id: str, config_file: Path, whole: bool) -> None:
    """Trace one document to its source, and print its tokens and patches.

    A source file's path stands for its first document.
    """
    from data_assets.cli.document import print_document
    from data_assets.loading.tracing import trace
    from data_assets.store.ownership import built_store

    import_arrow_without_pandas()
    store = built_store(config_file)
    print_document(store, trace(store, document_id.strip()), None if whole else _SHOWN_BYTES)
