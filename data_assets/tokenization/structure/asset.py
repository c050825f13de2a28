"""`structure/NAME`: a syntax label and a nesting depth for each token of code."""

from functools import partial
from typing import Any

from data_assets.config.project import Config
from data_assets.engine.asset import Asset
from data_assets.engine.checks import Bounds, Check, bounded
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task
from data_assets.errors import UserError
from data_assets.sources.partitions import source_of
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.store.schema import KEYS, Column, Table
from data_assets.store.side_files import KEPT_ROLES
from data_assets.tokenization.structure.languages import intended_language, parser_named

_LABELS = (
    Column("ast_types", "list<uint8>", "A syntax label for each token.", ("input_ids", "text")),
    Column("ast_depths", "list<uint8>", "The nesting depth of each token.", ("input_ids", "text")),
)


class Structure(Asset):
    kind, label = "structure", "tokenizer"
    tables = (Table("structure", (*KEYS, *_LABELS)),)
    headline = ("tokens",)
    description = "A syntax label and a nesting depth for each token of code, from a tree-sitter parse."

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.upstream = ("selection", f"tokenizer/{name}", f"shards/{name}")
        self._max_length = config.tokenizers[name].max_length
        for key, source in config.sources.items():
            if intended := intended_language(source.language):
                raise UserError(
                    f"sources.{key}.language: `structure` has no parser for {source.language!r}; did you mean "
                    f"{intended!r}? If not, give it as `domain`."
                )

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [name for name, tokenizer in config.tokenizers.items() if tokenizer.structure]

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        return [
            Check(
                "one_label_per_token",
                "Each document has a label and a depth for each of its tokens.",
                "SELECT id FROM shard_stats FULL JOIN structure USING (tokenizer, id) "
                "WHERE len(ast_types) IS DISTINCT FROM length OR len(ast_depths) IS DISTINCT FROM length",
            ),
            bounded(
                "all_parsed",
                "No document was too large or too broken to be given syntax labels.",
                "SELECT id FROM structure WHERE len(ast_types) > 2 AND list_max(ast_types) = 0",
                Bounds("unparsed", None, "{value:,.0f} documents have no labels", high=0),
            ),
        ]

    def settings(self, partition: str | None) -> dict[str, Any]:
        return {"language": parser_named(source_of(self.config, str(partition)).language)}

    def build(self, context: Context) -> Output:
        work = partial(_label, context.recipe.settings["language"], self._max_length)
        return context.map_chunks(work, [*KEPT_ROLES, "tokenizer", "shards"])


def _label(language: str | None, max_length: int | None, task: Task) -> list[Part]:
    from data_assets.store import tables
    from data_assets.tokenization.encoding import load_encoder
    from data_assets.tokenization.structure.labelling import label_shard

    shard = tables.map_arrow(task.path("shards"))
    documents = task.kept(["row", "text", "source_file"])
    structure, parsed = label_shard(shard, documents, load_encoder(task.path("tokenizer")), language, max_length)
    counts = tables.split_counts(shard["split"], tokens=shard["length"].to_numpy())
    return [Part({"structure": task.write_arrow(structure)}, counts | parsed)]
