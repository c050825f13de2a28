import json
from pathlib import Path

import click

from data_assets.cli.options import config_option, json_option


@click.command()
@config_option
@json_option
def status(config_file: Path, as_json: bool) -> None:
    """Show what is fresh, what is outdated or failed, and why."""
    from data_assets.cli.status_report import print_status, status_records
    from data_assets.pipeline.plan import make_plan
    from data_assets.pipeline.project import Project

    project = Project(config_file)
    plan = make_plan(project, project.nodes())
    if as_json:
        click.echo(json.dumps(status_records(project, plan), indent=2))
    else:
        print_status(project, plan)
