"""The entry point and the commands. They defer their imports, so that `--help` is instant."""

import atexit
import json
import os
import shlex
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from functools import partial
from gc import freeze
from pathlib import Path

import click
from rich.filesize import decimal

from data_assets.errors import UserError
from data_assets.machine import collect_garbage_rarely, silence_telemetry
from data_assets.terminal import printable


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except KeyboardInterrupt:
            click.echo("\nStopped. Work that was finished is kept.", err=True)
            # The store survives any end, so there is no call to wait for threads that are hashing or awaiting a lock.
            os._exit(130)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="data-assets")
def cli() -> None:
    """Turn raw text and code into checked, versioned training data."""
    silence_telemetry()


def main() -> None:
    collect_garbage_rarely()
    atexit.register(freeze)  # Or Python would search all of Dagster for garbage on its way out.
    try:
        cli(prog_name="data-assets")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")


config_option = click.option(
    "-c",
    "--config",
    "config_file",
    type=click.Path(path_type=Path),
    default="data_assets.yaml",
    metavar="FILE",
    help="The project's config or, to read only, a store's folder.  [default: ./data_assets.yaml]",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
release_option = click.option("--release", metavar="NAME", help="Read this release instead of the current data.")


_NEXT = ("status", 'sql "SELECT partition, count(*), sum(length) FROM shards GROUP BY ALL"', "ui")


@cli.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(file_okay=False, path_type=Path), default="demo")
def demo(folder: Path) -> None:
    """Write and build a project over text that is on this machine."""
    from data_assets.cli.building import print_result, run_build
    from data_assets.cli.scaffolding import write_demo_project

    config_file = write_demo_project(folder)
    print_result(run_build(config_file))
    program = "data-assets" if shutil.which("data-assets") else shlex.quote(sys.argv[0])
    click.echo("\nNext, try:")
    for arguments in _NEXT:
        click.echo(f"  {program} {arguments} -c {shlex.quote(str(config_file))}")


@cli.command()
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@config_option
def init(paths: tuple[str, ...], config_file: Path) -> None:
    """Write a short, commented config for these files, folders or URLs (default: this folder)."""
    from data_assets.cli.display import some_of
    from data_assets.cli.scaffolding import first_config

    if config_file.exists():
        raise UserError(f"{config_file} already exists. Edit it, or name another file with -c.")
    text, passed_over = first_config(paths or (".",), config_file)
    config_file.parent.mkdir(parents=True, exist_ok=True)
    config_file.write_text(text, "utf-8")
    option = "" if config_file == Path("data_assets.yaml") else f" -c {config_file}"
    click.echo(printable(f"Wrote {config_file}. Look it over, then run: data-assets build{option}"))
    if passed_over:
        hint = "To train on data files that lie among code, give them a source of their own."
        click.echo(printable(f"In no source: {some_of(passed_over, 3)}. {hint}"))


@cli.command()
@config_option
@click.option(
    "--select", "assets", multiple=True, metavar="ASSET", help="Only this asset and what it needs; repeatable."
)
@click.option("--partition", "partitions", multiple=True, metavar="KEY", help="Only this partition; repeatable.")
@click.option("--retrain", is_flag=True, help="Fit the selected tokenizers, model and threshold again.")
@click.option("--dry-run", is_flag=True, help="Say what would be built and why, and change nothing.")
@click.option(
    "--sample",
    type=click.IntRange(1),
    metavar="N",
    help="Try the steps on N documents of each partition, and keep nothing.",
)
def build(
    config_file: Path,
    assets: tuple[str, ...],
    partitions: tuple[str, ...],
    retrain: bool,
    dry_run: bool,
    sample: int | None,
) -> None:
    """Bring assets up to date, redoing only what changed."""
    from data_assets.cli.building import print_plan, print_result, run_build

    if sample:
        from data_assets.cli.sampling import print_sample

        if assets or retrain or dry_run:
            raise click.UsageError("--sample cannot be combined with --select, --retrain or --dry-run.")
        print_sample(config_file, partitions, sample)
    elif dry_run:
        print_plan(config_file, assets, partitions, retrain=retrain)
    else:
        print_result(run_build(config_file, assets, partitions, retrain=retrain))


@cli.command()
@config_option
@json_option
def status(config_file: Path, as_json: bool) -> None:
    """Show what is fresh, what is outdated or failed, and why."""
    from data_assets.cli.status import print_status, print_stored, status_records, stored_records
    from data_assets.engine.plan import make_plan
    from data_assets.graph import open_project
    from data_assets.store.layout import readable_store

    if config_file.is_dir():
        store, config = readable_store(config_file)
        if not config:
            return click.echo(json.dumps(stored_records(store), indent=2)) if as_json else print_stored(store)
        config_file = config
    project = open_project(config_file)
    plan = make_plan(project, project.nodes())
    if as_json:
        click.echo(json.dumps(status_records(project, plan), indent=2))
    else:
        print_status(project, plan)
    return None


@cli.command()
@click.argument("query")
@config_option
@json_option
@click.option("--failed", is_flag=True, help="Read the latest builds even where they failed a blocking check.")
@release_option
def sql(query: str, config_file: Path, as_json: bool, failed: bool, release: str | None) -> None:
    """Query the store with DuckDB.

    SHOW TABLES lists the views.
    """
    from data_assets import open_store
    from data_assets.cli.display import print_json, print_table

    (print_json if as_json else print_table)(open_store(config_file, release=release).sql(query, failed=failed))


_SHOWN_BYTES = 1500


@cli.command()
@click.argument("document_id", metavar="ID")
@config_option
@click.option("--all", "whole", is_flag=True, help=f"Print all of the text, not its first {_SHOWN_BYTES:,} bytes.")
@release_option
def show(document_id: str, config_file: Path, whole: bool, release: str | None) -> None:
    """Trace one document to its source, and print its tokens and patches.

    A source file's path stands for its first document.
    """
    from data_assets.cli.document import print_document
    from data_assets.store.layout import readable_store

    print_document(readable_store(config_file, release)[0], document_id.strip(), None if whole else _SHOWN_BYTES)


@cli.command()
@click.argument("format_name", metavar="FORMAT", type=click.Choice(["megatron", "nanotron", "blt", "parquet"]))
@click.argument("location", metavar="DIR")
@config_option
@click.option("--tokenizer", metavar="NAME", help="Whose ids to write.  [default: the only one, or bpe]")
@click.option("--mixture", metavar="NAME", help="Write this mixture for nanotron, or print its blend for Megatron.")
@click.option("--partition", "partitions", multiple=True, metavar="KEY", help="Only this partition; repeatable.")
@click.option(
    "--split", "splits", multiple=True, metavar="NAME", help="Repeatable.  [default: train; for parquet, all]"
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="For the order of the documents.")
@release_option
def export(
    format_name: str,
    location: str,
    config_file: Path,
    tokenizer: str | None,
    mixture: str | None,
    partitions: tuple[str, ...],
    splits: tuple[str, ...],
    seed: int,
    release: str | None,
) -> None:
    """Write the data for another trainer: megatron, nanotron, blt or parquet.

    DIR is a folder or a URL such as s3://bucket/path. It must be new, empty, or hold only an earlier export, which is
    replaced. Each split gets a folder of its own.
    """
    from data_assets.cli.display import progress_bar
    from data_assets.exports import exporter
    from data_assets.graph import changes_since
    from data_assets.store.layout import readable_store

    store, config = readable_store(config_file, release)
    with progress_bar("exporting") as update:
        done = exporter.export(
            store,
            partial(changes_since, config) if config else None,
            format_name,
            location,
            tokenizer=tokenizer,
            mixture=mixture,
            partitions=partitions,
            splits=splits,
            seed=seed,
            warn=lambda message: print(printable(f"Warning: {message}"), file=sys.stderr),
            progress=lambda written, total: update(advance=written, total=total),
        )
    documents = ", ".join(f"{count:,} of {split}" for split, count in done.documents.items())
    lines = [f"Wrote {decimal(done.size)} to {done.url}. Documents: {documents}.", *done.usage]
    if done.left_out:
        lines.append(f"Not exported: {', '.join(done.left_out)}. Name each split that you want with --split.")
    click.echo(printable("\n".join(lines)))


@cli.command()
@click.argument("name", required=False)
@config_option
@click.option("--delete", is_flag=True, help="Delete the release, so that `gc` may remove its files.")
def release(name: str | None, config_file: Path, delete: bool) -> None:
    """Give the current data a permanent name, or list the releases."""
    from data_assets.cli.releases import print_releases
    from data_assets.store.layout import built_store

    store, config = built_store(config_file)
    if name is None:
        if delete:
            raise UserError("name the release to delete")
        print_releases(store)
    elif delete:
        with store.lock("releases"):
            store.releases.delete(name)
        click.echo(f"Deleted release {name}. Its files stay until `data-assets gc`.")
    elif config:
        from data_assets.graph import open_project
        from data_assets.releases.creation import create_release

        assets = {node.asset for node in create_release(open_project(config), name).served}
        click.echo(f"Released {name}: {', '.join(sorted(assets))}.")
    else:
        raise UserError("a release records the config that made it, so -c must name the config file, not the store.")


@cli.command()
@click.argument("before", metavar="A")
@click.argument("after", metavar="[B]", required=False)
@config_option
@json_option
def diff(before: str, after: str | None, config_file: Path, as_json: bool) -> None:
    """Compare release A with release B, or with the current data."""
    from dataclasses import asdict

    from data_assets.cli.releases import print_differences
    from data_assets.graph import views
    from data_assets.releases.comparison import compare
    from data_assets.store.layout import built_store

    store, _ = built_store(config_file)
    differences = compare(store.at(before), store.at(after), views())
    if as_json:
        click.echo(json.dumps(list(map(asdict, differences)), indent=2))
    else:
        print_differences(differences)


@cli.command()
@click.argument("name")
@click.argument("destination", metavar="DEST")
@config_option
@click.option(
    "--select", "assets", multiple=True, metavar="ASSET", help="Only this asset and what it is read with; repeatable."
)
def push(name: str, destination: str, config_file: Path, assets: tuple[str, ...]) -> None:
    """Copy a release to a folder or a URL such as s3://bucket/path, as a read-only store.

    Downloads, and text from before a `map` step, stay behind. What is there already is skipped.
    """
    from data_assets.cli.display import progress_bar
    from data_assets.releases import push as pushing
    from data_assets.store.layout import built_store

    store, _ = built_store(config_file)
    with progress_bar("pushing") as update:
        done = pushing.push(store, name, destination, assets, progress=lambda n, of: update(completed=n, total=of))
    sizes = f"Sent {decimal(done.sent)}; {decimal(done.skipped)} was there already."
    click.echo(printable(f"Pushed {name} to {done.location}: {', '.join(done.assets)}. {sizes}"))


@cli.command()
@config_option
def verify(config_file: Path) -> None:
    """Hash every file again, and have the next build redo what is damaged."""
    from data_assets.cli.display import progress_bar
    from data_assets.store import maintenance
    from data_assets.store.layout import built_store

    store, _ = built_store(config_file)
    with progress_bar("hashing") as update:
        hashed, damage = maintenance.verify(store, lambda done, total: update(completed=done, total=total))
    for each in damage:
        if each.release:
            remedy = "push it again" if store.is_copy else "restore it from a backup and verify again"
            advice = f"of release {each.release}; {remedy}"
        elif each.is_fitted:
            advice = "restore it from a backup and verify again; a build refits it only with --retrain"
        else:
            advice = (
                "`data-assets build` repairs it"
                if each.is_latest
                else "it belongs to an earlier version, which builds do not repair"
            )
        click.echo(printable(f"{each.node or 'file'} {each.problem}: {each.path} ({advice})"))
    if damage:
        raise UserError(f"{len(damage):,} of the store's files are missing or altered.")
    click.echo(f"All {hashed:,} files are intact.")


@cli.command()
@config_option
@click.option(
    "--keep-days",
    type=click.FloatRange(min=0),
    default=30,
    show_default=True,
    help="Keep versions that were current within this many days, so that checkpoints still resume.",
)
@click.option("--dry-run", is_flag=True, help="List what would be deleted, and delete nothing.")
def gc(config_file: Path, keep_days: float, dry_run: bool) -> None:
    """Delete the files that nothing refers to."""
    from data_assets.store.layout import built_store
    from data_assets.store.maintenance import collect_garbage

    store, _ = built_store(config_file)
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


_PURPOSES = {
    "build_changes": "rebuilds whatever a changed file or config affects",
    "upkeep": "keeps Dagster's partitions, materializations and checks in step with the store",
    "poll_remote_sources_daily": "looks for new revisions of remote sources, which are then downloaded",
}


@cli.command()
@config_option
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(config_file: Path, port: int) -> None:
    """Open the project in Dagster, and keep it up to date until Ctrl-C."""
    from data_assets.graph import open_project

    project = open_project(config_file)  # A mistake in it is told before the slow import.
    from data_assets.orchestration.server import HOST, await_ready, follow_config, log_file, prepare, serving

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    switches = prepare(project)
    with serving(project, port) as server, suppress(KeyboardInterrupt):
        click.echo(f"Starting Dagster. Its log is {log_file(project)}.", err=True)
        for name, on in switches.items():
            click.echo(f"  {'on ' if on else 'off'}  {name}: {_PURPOSES[name]}")
        await_ready(project, server, port)
        click.echo(f"Ready at http://{HOST}:{port}/asset-groups")
        click.echo("Switch these under Automation. Ctrl-C stops it.")
        follow_config(project, server, port, lambda message: click.echo(printable(message), err=True))
