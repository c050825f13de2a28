import os
import sys
from pathlib import Path

import click

from data_assets.cli.options import config_option


@click.command()
@config_option
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
def ui(config_file: Path, port: int) -> None:
    """Open the project in Dagster: its web server and its daemon."""
    from data_assets.orchestration.home import CONFIG_VARIABLE
    from data_assets.orchestration.recording import open_instance
    from data_assets.pipeline.project import Project

    project = Project(config_file)
    open_instance(project).dispose()
    click.echo(f"Dagster is starting at http://127.0.0.1:{port}. Ctrl-C stops it.", err=True)
    home = project.store.dagster_home
    environment = os.environ | {"DAGSTER_HOME": str(home), CONFIG_VARIABLE: str(project.config.file)}
    arguments = ["-m", "data_assets.definitions", "--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    os.chdir(home)
    os.execve(sys.executable, [sys.executable, "-m", "dagster", "dev", *arguments], environment)
