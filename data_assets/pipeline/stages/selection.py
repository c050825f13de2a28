"""`selection`: which documents go on."""

from data_assets.pipeline.context import Context
from data_assets.pipeline.stage import Output, Stage
from data_assets.store.manifests import Part
from data_assets.store.objects import File


class Selection(Stage):
    asset = "selection"
    description = "Which documents go on to later stages, and why each other one does not."
    upstream = ("chunks",)

    def build(self, context: Context) -> Output:
        return Output([_keep_all(chunk) for chunk in context.inputs["chunks"].parts])


def _keep_all(chunk: Part) -> Part:
    counts = {name: count for name, count in chunk.counts.items() if name.startswith(("documents", "bytes"))}
    return Part({"documents": chunk.files["documents"]}, counts)


def kept_files(part: Part) -> dict[str, File]:
    """The files of a selection's part that say what was kept: the inputs that `Task.kept` reads."""
    return {role: file for role, file in part.files.items() if role in ("documents", "omitted")}
