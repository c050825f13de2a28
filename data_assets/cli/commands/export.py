from pathlib import Path

import click
from rich.filesize import decimal

from data_assets.cli.options import config_option
from data_assets.startup import import_arrow_without_pandas
from data_assets.terminal import printable


@click.command()
@click.argument("format_name", metavar="FORMAT", type=click.Choice(["megatron", "nanotron", "blt", "parquet"]))
@click.argument("location", metavar="DIR")
@config_option
@click.option("--tokenizer", metavar="NAME", help="Whose ids to write.  [default: the only one, or bpe]")
@click.option("--partition", "partitions", multiple=True, metavar="KEY", help="Only this partition; repeatable.")
@click.option(
    "--split", "splits", multiple=True, metavar="NAME", help="Repeatable.  [default: train; for parquet, all]"
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the order of the documents.")
def export(
    format_name: str,
    location: str,
    config_file: Path,
    tokenizer: str | None,
    partitions: tuple[str, ...],
    splits: tuple[str, ...],
    seed: int,
) -> None:
    """Write the data for another trainer: megatron, nanotron, blt or parquet.

    DIR is a folder or a URL such as s3://bucket/path. It must be new, empty, or hold only an earlier export, which is
    replaced. Each split gets a folder of its own.
    """
    from rich.progress import Progress

    from data_assets.cli.display import console
    from data_assets.loading.exports import exporter
    from data_assets.pipeline.project import Project

    import_arrow_without_pandas()
    project, log = Project(config_file), console(stderr=True)
    with Progress(console=log, transient=True, disable=not log.is_terminal) as bars:
        bar = bars.add_task("exporting", total=None)
        done = exporter.export(
            project.store,
            project.config.file,
            format_name,
            location,
            tokenizer=tokenizer,
            partitions=partitions,
            splits=splits,
            seed=seed,
            warn=lambda message: log.print(printable(f"Warning: {message}")),
            progress=lambda written, total: bars.update(bar, advance=written, total=total),
        )
    documents = ", ".join(f"{count:,} of {split}" for split, count in done.documents.items())
    lines = [f"Wrote {decimal(done.size)} to {done.url}. Documents: {documents}.", *done.usage]
    if done.left_out:
        lines.append(f"Not exported: {', '.join(done.left_out)}. Name each split that you want with --split.")
    click.echo(printable("\n".join(lines)))
