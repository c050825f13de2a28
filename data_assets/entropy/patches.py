"""`patches`: the lengths of each document's patches."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from data_assets import plots
from data_assets.config.project import Config
from data_assets.engine.asset import Asset, Document, Section, cut_section
from data_assets.engine.checks import Bounds, Check, bounded
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task
from data_assets.entropy.patcher import tokenizer_assets
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, total_counts
from data_assets.store.schema import KEY_COLUMNS, KEYS, NARROWEST, Column, Table
from data_assets.terminal import piece_of

if TYPE_CHECKING:
    import pyarrow as pa


def _stats(batch: "pa.RecordBatch") -> list[Any]:
    import numpy as np

    from data_assets.store.tables import ragged, reduce_rows

    lengths, offsets = ragged(batch["patch_lengths"])
    return [np.diff(offsets), reduce_rows(np.add, lengths, offsets), reduce_rows(np.minimum, lengths, offsets)]


_LENGTHS = Column("patch_lengths", NARROWEST, "In byte tokens.", ("text", "entropies", "rule", "vocabulary"))
_STATS = (
    Column("patches", "int32", "How many there are."),
    Column("tokens", "int64", "The sum of their lengths."),
    Column("shortest", "int64", "The least of their lengths."),
)


class Patches(Asset):
    kind = "patches"
    description = "The lengths of each document's patches, in byte tokens."
    tables = (Table("patches", (*KEYS, _LENGTHS)), Table("patch_stats", (*KEYS, *_STATS), ("patches",), _stats))

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        source = "entropies" if config.entropy.store_entropies else "entropy_model"
        scored = [source] if config.patches and config.patches.mode == "entropy" else []
        self.upstream = ("byte_shards", *scored, "patcher", *tokenizer_assets(config))
        self.by_partition = {"patches": "patches"}

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return [""] if config.patches else []

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        ratio, reading = (
            config.checks.max_patch_size_ratio,
            "{value:.2f} bytes a patch; {low:.2f} to {high:.2f} is expected",
        )
        return [
            Check(
                "lengths_sum_to_tokens",
                "Each document's patch lengths are positive and cover its tokens exactly.",
                "SELECT id FROM byte_stats FULL JOIN patch_stats USING (id) "
                "WHERE tokens IS DISTINCT FROM bytes + 2 + $extra_tokens OR shortest < 1",
            ),
            bounded(
                "patch_size_on_target",
                "The partition's mean patch size is near target_size.",
                "SELECT id, round(tokens / patches, 2) AS patch_size FROM patch_stats "
                "WHERE tokens / patches NOT BETWEEN $low AND $high",
                Bounds("tokens", "patches", reading, 1 / ratio, ratio, against="target_size"),
                advice="`patches: {per_partition: true}` gives each partition its own threshold. The limit is "
                "checks.max_patch_size_ratio.",
            ),
        ]

    def build(self, context: Context) -> Output:
        # The shard holds ids, which differ between partitions, so the key need not name the partition.
        work = partial(_cut, context.partition)
        return context.map_chunks(work, ["byte_shards", "entropies", "entropy_model", "patcher", "tokenizer"])

    def ratios(self, counts: Mapping[str, int]) -> dict[str, float]:
        return {"mean patch size": counts["tokens"] / counts["patches"]} if counts.get("patches") else {}

    def summary(self, manifests: Sequence[Manifest]) -> str:
        counts = total_counts(manifests)
        return "".join(
            f"{counts['patches']:,} patches of {n:.2f} bytes on average" for n in self.ratios(counts).values()
        )

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, plots.Plot]]:
        from data_assets.entropy.patch_plots import sample_plot, size_plot

        if paths := plots.some_files(self.store, manifest, "patches")[0]:
            yield "patch sizes", size_plot(paths)
            yield "sample", sample_plot(self.store, manifest)

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section | None:
        from data_assets.store.tables import map_arrow, row_with_id

        def values(role: str, column: str) -> Any:
            batch = map_arrow(store.objects.present(lineage[role].parts[document.chunk].files[role]))
            return row_with_id(batch, document.id)[column].flatten().to_numpy()

        if not len(lengths := values("patches", "patch_lengths")):
            return None
        # Token 0 begins the document, token `i + 1` is byte `i`, and the next token ends it.
        shown, pieces = document.shown, []
        end = len(shown) + 1 if shown == document.text.encode() else None
        for start, stop in pairwise([0, *lengths[: len(shown) + 2].cumsum(dtype="int64").tolist()]):
            if start <= (end or len(shown)):
                closing = "<eos>" if end and start <= end < stop else ""
                pieces.append(("" if start else "<bos>") + piece_of(shown, max(start - 1, 0), stop - 1) + closing)
        section = cut_section(lineage, "patches", lengths, pieces)
        if "entropies" not in lineage:
            return section
        mean = "mean entropy", f"{values('entropies', 'entropies').mean(dtype='float64'):.2f} nats"
        return replace(section, fields=[*section.fields, mean])


def _cut(partition: str, task: Task) -> list[Part]:
    import numpy as np

    from data_assets.entropy.rules import patch_lengths, read_patcher
    from data_assets.store import tables

    rule, _ = read_patcher(task.path("patcher"), partition)
    entropies = starts = None
    if "entropies" in task.inputs:  # They have the documents' keys and sizes too, so the text is not read.
        shard = tables.map_arrow(task.path("entropies"))
        entropies, bounds = tables.ragged(shard["entropies"])
        text, offsets = np.empty(0, np.uint8), bounds - 2 * np.arange(len(bounds), dtype=np.int32)
    else:
        shard = tables.map_arrow(task.path("byte_shards"))
        text, offsets = tables.ragged(shard["text"])
    if "entropy_model" in task.inputs:
        from data_assets.entropy.scorers import load_scorer

        entropies = load_scorer(task.path("entropy_model")).entropies(text, offsets)
    if rule.mode == "bpe":
        from data_assets.tokenization.encoding import load_encoder
        from data_assets.tokenization.offsets import token_starts

        starts = token_starts(load_encoder(task.path("tokenizer")), shard["text"])
    lengths, cuts = patch_lengths(rule, text, offsets, entropies, starts)
    batch = shard.select(KEY_COLUMNS).append_column("patch_lengths", tables.list_column(lengths, cuts))
    counts = tables.split_counts(shard["split"], tokens=np.diff(offsets) + 2, patches=np.diff(cuts))
    return [Part({"patches": task.write_arrow(batch)}, counts | {"bytes": int(offsets[-1] - offsets[0])})]
