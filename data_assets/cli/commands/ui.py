import signal
from contextlib import suppress
from pathlib import Path

import click

from data_assets.cli.options import config_option

_PURPOSES = {
    "build_changes": "builds what changed files and config edits have outdated",
    "upkeep": "keeps the graph and the partitions as in the config",
    "poll_remote_sources_daily": "looks for new revisions of remote sources, which are then downloaded",
}


@click.command()
@config_option
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(config_file: Path, port: int) -> None:
    """Open the project in Dagster, and keep it up to date until Ctrl-C."""
    from data_assets.pipeline.project import Project

    project = Project(config_file)  # A mistake in it is told before the slow import.
    from data_assets.orchestration.server import HOST, automation, await_ready, log_file, serving, stopped_by_itself

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    switches = automation(project)
    with serving(project, port) as server, suppress(KeyboardInterrupt):
        click.echo(f"Starting Dagster. Its log is {log_file(project)}.", err=True)
        for name, on in switches.items():
            click.echo(f"  {'on ' if on else 'off'}  {name}: {_PURPOSES[name]}")
        await_ready(project, server, port)
        click.echo(f"Ready at http://{HOST}:{port}. Switch these under Automation. Ctrl-C stops it.")
        server.wait()
        raise stopped_by_itself(project)
