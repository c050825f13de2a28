from data_assets.loading.exports.exporter import export


def run_export(workspace, format_name, location, **options):
    return export(workspace.store, workspace.file, format_name, str(location), **options)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
