"""`structure/NAME`: a syntax label and a nesting depth for each token of code."""

from functools import partial
from typing import Any

from data_assets.config.project import Config
from data_assets.errors import UserError
from data_assets.pipeline.context import Context
from data_assets.pipeline.partitions import source_of
from data_assets.pipeline.stage import Output, Stage
from data_assets.pipeline.stages.selection import kept_files
from data_assets.pipeline.work import Task
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.tokenization.structure.languages import intended_language, parser_named


class Structure(Stage):
    description = "A syntax label and a nesting depth for each token of code, from a tree-sitter parse."

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store)
        self.asset = f"structure/{name}"
        self.upstream = ("selection", f"tokenizer/{name}", f"shards/{name}")
        self._max_length = config.tokenizers[name].max_length
        for key, source in config.sources.items():
            if intended := intended_language(source.language):
                raise UserError(
                    f"sources.{key}.language: `structure` has no parser for {source.language!r}; did you mean "
                    f"{intended!r}? If not, give it as `domain`."
                )

    def settings(self, partition: str | None) -> dict[str, Any]:
        return {"language": parser_named(source_of(self.config, str(partition)).language)}

    def build(self, context: Context) -> Output:
        selection, tokenizer, shards = (context.inputs[asset] for asset in self.upstream)
        work = partial(_label, context.recipe.settings["language"], self._max_length)
        units = [
            context.unit(
                work,
                kept_files(chunk) | tokenizer.parts[0].files | {"shards": shard.files["shards"]},
                chunk.counts["bytes"],
            )
            for chunk, shard in zip(selection.parts, shards.parts, strict=True)
        ]
        return Output(context.run(units))


def _label(language: str | None, max_length: int | None, task: Task) -> list[Part]:
    from data_assets.store import tables
    from data_assets.tokenization.encoding import load_encoder
    from data_assets.tokenization.structure.labelling import label_shard

    shard = tables.map_arrow(task.path("shards"))
    documents = task.kept(["row", "text", "source_file"])
    structure, parsed = label_shard(shard, documents, load_encoder(task.path("tokenizer")), language, max_length)
    counts = tables.split_counts(shard["split"], tokens=shard["length"].to_numpy())
    return [Part({"structure": task.write_arrow(structure)}, counts | parsed)]
