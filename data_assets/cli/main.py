"""The entry point. Each module in `commands/` holds one command, named as the module is."""

import atexit
import gc
import importlib
import os
import pkgutil
import sys

import click

from data_assets.cli import commands
from data_assets.cli.environment import silence_telemetry
from data_assets.errors import UserError
from data_assets.startup import collect_garbage_rarely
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


for _module in pkgutil.iter_modules(commands.__path__):
    cli.add_command(getattr(importlib.import_module(f"{commands.__name__}.{_module.name}"), _module.name))


def main() -> None:
    collect_garbage_rarely()
    atexit.register(gc.freeze)  # Or Python would search all of Dagster for garbage on its way out.
    try:
        cli(prog_name="data-assets")
    except (UserError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
