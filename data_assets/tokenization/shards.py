"""`shards/NAME`: each chunk's token ids, sorted by length."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from data_assets import plots
from data_assets.config.project import Config
from data_assets.engine.asset import Asset, Document, Rows, Section, cut_section
from data_assets.engine.checks import Bounds, Check, bounded, rate
from data_assets.engine.context import Context, Output
from data_assets.engine.work import Task
from data_assets.plots import Plot
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest, Part, total_counts
from data_assets.store.schema import KEY_COLUMNS, KEYS, NARROWEST, Column, Table
from data_assets.store.side_files import KEPT_ROLES
from data_assets.terminal import piece_of
from data_assets.tokenization.report import TokenizerReport

if TYPE_CHECKING:
    import pyarrow as pa

_USUAL_COMPRESSION = 3.0  # Bytes a token. It stands in for a pretrained tokenizer's, which has no fitting sample.
_CONTEXT_BYTES = 100_000  # Encoded beyond what `show` prints, so that the cut changes no token.
_MOST_COMPARED = 50


def _stats(batch: "pa.RecordBatch") -> list[Any]:
    """DuckDB's list aggregates are some forty times slower than NumPy's."""
    import numpy as np

    from data_assets.store.tables import ragged, reduce_rows

    ids, offsets = ragged(batch["input_ids"])
    lengths = np.diff(offsets)
    return [lengths, np.concatenate([lengths[:1], lengths[:-1]]), reduce_rows(np.maximum, ids, offsets)]


_LENGTH = Column("length", "int32", "How many tokens it has.", ("text", "vocabulary"))
SHARDS = Table("shards", (*KEYS, Column("input_ids", NARROWEST, "Its token ids.", ("text", "vocabulary")), _LENGTH))
STATS = Table(
    "shard_stats",
    (
        *KEYS,
        _LENGTH,
        Column("previous_length", "int32", "The length of the row before."),
        Column("max_id", "int64", "Its highest token id."),
    ),
    reads=("shards",),
    compute=_stats,
)
SAMPLES = Table(
    "token_samples",
    (
        *KEYS,
        Column("stored_ids", NARROWEST, "The start of the shard's row."),
        Column("reference_ids", NARROWEST, "What the `tokenizers` library gives."),
        Column("text", "string", "The start of the document."),
        Column("decoded", "string", "What its ids decode to."),
    ),
)


class Shards(Asset):
    kind, label = "shards", "tokenizer"
    description = "Token ids, one row for each document, sorted by length in each shard."
    tables = (SHARDS, STATS, SAMPLES)
    headline = ("tokens", "truncated")

    def __init__(self, config: Config, store: Store, name: str) -> None:
        super().__init__(config, store, name)
        self.upstream = ("selection", f"tokenizer/{name}")
        self.by_partition = {f"{name} tokens": "tokens"}
        self._max_length = config.tokenizers[name].max_length

    @classmethod
    def names(cls, config: Config) -> list[str]:
        return list(config.tokenizers)

    def settings(self, partition: str | None) -> dict[str, Any]:
        return {"max_length": self._max_length}

    def build(self, context: Context) -> Output:
        report = context.inputs[self.upstream[1]].typed_report(TokenizerReport)
        return context.map_chunks(partial(_encode, report, self._max_length), [*KEPT_ROLES, "tokenizer"])

    @classmethod
    def checks(cls, config: Config, name: str) -> list[Check]:
        limits, chosen = config.checks, config.tokenizers.get(name)
        pretrained, max_length = (bool(chosen.pretrained), chosen.max_length) if chosen else (True, 1)
        least = limits.min_relative_compression * (_USUAL_COMPRESSION if pretrained else 1)
        reading = "{value:.2f} bytes a token; at least {low:.2f} are expected"
        unknown = bounded(
            "few_unknown_tokens",
            "Few tokens are the tokenizer's unknown token.",
            "SELECT id FROM shards WHERE list_contains(input_ids, $unk_id)",
            rate("unknown", "tokens", limits.max_unknown_rate),
            advice="The tokenizer cannot spell some of this text. The limit is checks.max_unknown_rate.",
        )
        truncated = bounded(
            "few_truncated",
            "Few documents were cut at max_length.",
            f"SELECT id FROM shard_stats WHERE length >= {max_length}",
            rate("truncated", "documents", limits.max_truncation_rate),
            advice="Loaders split long documents without max_length. The limit is checks.max_truncation_rate.",
        )
        return [
            Check(
                "rows_add_up",
                "Each document that was kept has exactly one row, and no other has any.",
                "SELECT id FROM (SELECT id, 1 AS side FROM kept UNION ALL SELECT id, 2 FROM shard_stats) "
                "GROUP BY id HAVING count(*) <> 2 OR sum(side) <> 3",
            ),
            Check(
                "ids_in_vocabulary",
                "Every token id is below the size of the vocabulary.",
                "SELECT id, max_id FROM shard_stats WHERE max_id >= $vocab_size",
            ),
            Check(
                "sorted_by_length",
                "No document is shorter than the one before it in its shard.",
                "SELECT id FROM shard_stats WHERE length < previous_length",
            ),
            Check(
                "matches_reference",
                "A sample of each shard holds the ids that the `tokenizers` library gives.",
                "SELECT id FROM token_samples WHERE stored_ids <> reference_ids",
                sampled=True,
            ),
            Check(
                "round_trip",
                "In a sample of each shard, decoding the ids gives the text back.",
                "SELECT id FROM token_samples WHERE text IS DISTINCT FROM decoded",
                blocking=not pretrained,  # A trained one is lossless unless something is wrong.
                blames_data=pretrained,
                sampled=True,
                advice="Their ids do not decode to their text. For a tokenizer that is meant to change case or white "
                "space, add round_trip to checks.skip.",
            ),
            bounded(
                "compresses_well",
                "The tokenizer does not compress this partition far worse than other text.",
                "SELECT id, round(bytes / length, 2) AS bytes_per_token FROM kept JOIN shard_stats USING (id) "
                "WHERE bytes > 0 AND bytes < $low * length",
                Bounds("bytes", "tokens", reading, least, against=None if pretrained else "bytes_per_token"),
                advice="The tokenizer may not suit this text. The limit is checks.min_relative_compression.",
            ),
            *([unknown] if pretrained else []),
            *([truncated] if max_length else []),
        ]

    def ratios(self, counts: Mapping[str, int]) -> dict[str, float]:
        return {"bytes per token": counts["bytes"] / counts["tokens"]} if counts.get("tokens") else {}

    def plots(self, manifest: Manifest) -> Iterator[tuple[str, Plot]]:
        from data_assets.store.tables import map_arrow

        paths, note = plots.some_files(self.store, manifest, "shards")
        if lengths := [map_arrow(path)["length"] for path in paths]:
            yield "lengths", plots.lengths(f"Documents by length in tokens{note}", lengths)

    def comparison(self, manifests: Sequence[Manifest]) -> dict[str, Plot | Rows]:
        keys = [None, *sorted({str(manifest.partition) for manifest in manifests})[:_MOST_COMPARED]]
        rows = []
        for key in keys:
            row: dict[str, str | float] = {"in partition": key or "all"}
            for name in self.config.tokenizers:
                counts = total_counts(m for m in manifests if m.asset.name == name and key in (None, m.partition))
                row[name] = round(self.ratios(counts).get("bytes per token", 0), 2) or ""
            rows.append(row)
        return {"bytes per token, by tokenizer": rows}

    @classmethod
    def show(cls, store: Store, lineage: Mapping[str, Manifest], document: Document) -> Section | None:
        import pyarrow as pa

        from data_assets.store.tables import map_arrow, row_with_id
        from data_assets.tokenization.encoding import Encoder
        from data_assets.tokenization.offsets import token_starts
        from data_assets.tokenization.reference import token_name

        shards, data, shown = next(iter(lineage.values())), document.text.encode(), document.shown
        row = row_with_id(map_arrow(store.objects.present(shards.parts[document.chunk].files["shards"])), document.id)
        if not row:
            return None
        folder = lineage[f"tokenizer/{shards.asset.name}"].parts[0].files["tokenizer"]
        encoder, ids = Encoder(store.objects.present(folder), fast=False), row["input_ids"][0].values.to_numpy()
        starts, _ = token_starts(encoder, pa.array([data[: len(shown) + _CONTEXT_BYTES].decode(errors="ignore")]))
        pieces = [
            piece_of(shown, start, stop) or token_name(encoder.reference, int(token))
            for token, (start, stop) in zip(ids, pairwise([*starts.tolist(), len(data)]), strict=False)
            if start < len(shown) or shown == data
        ]
        return cut_section(lineage, "tokens", ids, pieces)


def _encode(report: TokenizerReport, max_length: int | None, task: Task) -> list[Part]:
    import pyarrow as pa

    from data_assets.store import tables
    from data_assets.tokenization.encoding import load_encoder
    from data_assets.tokenization.shard_encoding import count_special, encode_shard, sample_shard

    encoder = load_encoder(task.path("tokenizer"))
    documents = task.kept([*KEY_COLUMNS, "text", "bytes"])
    shard, truncated = encode_shard(documents, encoder, report.vocab_size, max_length)
    files = {"shards": task.write_arrow(shard)}
    samples = sample_shard(tables.map_arrow(task.read(files["shards"])), documents, encoder, max_length)
    files["token_samples"] = task.write_arrow(pa.RecordBatch.from_pylist(samples, SAMPLES.schema))
    counts = tables.split_counts(shard["split"], tokens=shard["length"].to_numpy()) | count_special(shard, report)
    return [Part(files, counts | {"truncated": truncated, "bytes": int(documents["bytes"].to_numpy().sum())})]
