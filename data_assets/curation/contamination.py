"""Finding the training documents that share a run of words with an evaluation set."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.config.sources import Source
from data_assets.curation.runs import word_runs
from data_assets.errors import UserError
from data_assets.sources.decoding import ALL_FIELDS, decoding_of
from data_assets.sources.readers.files import FileReader
from data_assets.sources.readers.records import holder_of
from data_assets.sources.reading import batches, read_files
from data_assets.store.manifests import SourceFile
from data_assets.store.tables import map_arrow

Hashes = NDArray[np.uint64]


def evaluation_runs(
    files: Sequence[tuple[SourceFile, str]], fields: Sequence[str], words: int, scratch: Path
) -> pa.RecordBatch:
    """The distinct hashes of the runs in these files, in order. Each string of a record is a text of its own."""
    reader = FileReader(decoding_of(Source.model_validate({"path": ".", "text_field": ALL_FIELDS})), scratch)
    hashes, unseen = [np.empty(0, np.uint64)], set(fields)
    for batch, _ in batches(read_files(reader, files, 0, lambda _: None)):
        texts = []
        for row in batch.to_pylist():
            if row["text"] is None:  # Skipping it would let its copies through.
                where = f"{row['source_file']}, row {row['source_row']:,}"
                raise UserError(f"selection.decontaminate: {where}, cannot be read: {row['meta']}")
            record = msgspec.json.decode(row["meta"])
            chosen = {name: found[0][found[1]] for name in fields if (found := holder_of(record, name))}
            if fields and record and not chosen:
                raise UserError(
                    f"selection.decontaminate_fields: {row['source_file']} has none of them in row "
                    f"{row['source_row']:,}. Its fields are: {', '.join(record)[:500]}."
                )
            unseen -= chosen.keys()
            texts += [row["text"], *_strings(chosen if fields else record)]
        hashes += [runs.hashes.copy() for runs in word_runs(pa.array(texts, pa.string()), words)]
    if unseen:
        raise UserError(f"selection.decontaminate_fields: no evaluation file has the field {min(unseen)!r}")
    if not len(distinct := np.unique(np.concatenate(hashes))):
        raise UserError(
            f"selection.decontaminate: no text in those files has {words} words. Lower decontaminate_words."
        )
    return pa.record_batch({"run": distinct})


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    for each in waiting:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each


@lru_cache(maxsize=1)
def _index(evaluation: Path) -> tuple[Hashes, NDArray[np.uint8], np.uint64]:
    """The runs, and a table by their top bits that clears nearly every other run in one look."""
    known = map_arrow(evaluation)["run"].to_numpy()
    bits = len(known).bit_length() + 1
    shift, table = np.uint64(64 - bits), np.zeros(1 << bits, np.uint8)
    np.bitwise_or.at(table, known >> shift, _bit(known))
    return known, table, shift


def _bit(hashes: Hashes) -> NDArray[np.uint8]:
    return np.uint8(1) << (hashes.astype(np.uint8) & np.uint8(7))


def contaminated(documents: pa.RecordBatch, evaluation: Path, words: int) -> NDArray[np.bool_]:
    """Held-out documents never are: they may well be the evaluation set."""
    known, table, shift = _index(evaluation)
    found, first = np.zeros(len(documents), bool), 0
    for runs in word_runs(documents["text"], words):
        suspects = np.flatnonzero(table[(runs.hashes >> shift).view(np.int64)] & _bit(runs.hashes))
        hashes = runs.hashes[suspects]
        shared = suspects[known.take(np.searchsorted(known, hashes), mode="clip") == hashes]
        found[first + np.searchsorted(np.cumsum(runs.counts), shared, "right")] = True
        first += len(runs.counts)
    found[np.flatnonzero(pc.not_equal(documents["split"], "train"))] = False
    return found
