"""Releases and pushes, without a process for each."""

from click.testing import CliRunner

from data_assets.cli.main import cli
from data_assets.releases.creation import create_release
from data_assets.releases.push import push


def publish(workspace, name, destination, *select):
    create_release(workspace.project, name)
    return push(workspace.store, name, str(destination), select)


def command(config, *arguments):
    """What it prints. An error that the user would be shown is raised."""
    return CliRunner().invoke(cli, [*map(str, arguments), "-c", str(config)], catch_exceptions=False).stdout


def size_of(folder):
    total = 0
    for path in folder.rglob("*"):
        try:
            total += path.stat().st_size * path.is_file()
        except FileNotFoundError:
            continue
    return total
