from functools import partial

from data_assets.exports.exporter import export
from data_assets.graph import changes_since


def run_export(workspace, format_name, location, **options):
    return export(workspace.store, partial(changes_since, workspace.file), format_name, str(location), **options)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
