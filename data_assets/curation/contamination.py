"""Finding the training documents that share a run of words with an evaluation set, or hold a short item whole."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.config.sources import Source
from data_assets.curation.runs import word_runs
from data_assets.errors import UserError
from data_assets.sources.formats import ALL_FIELDS, decoding_of
from data_assets.sources.readers.files import FileReader
from data_assets.sources.readers.records import holder_of
from data_assets.sources.row_batches import batches, read_files
from data_assets.store.manifests import SourceFile
from data_assets.store.tables import map_arrow, one_batch

SHORTEST_ITEM = 8  # In words. Fewer would match ordinary phrases.
_ROW_BITS = 40  # An item is its file's number, and below that its row.
_NO_ITEM = np.iinfo(np.int64).max

Hashes = NDArray[np.uint64]
Items = NDArray[np.int64]


class Evaluation(NamedTuple):
    runs: pa.RecordBatch  # In order of `words` and `run`, each with the first `item` that has it.
    files: dict[str, list[int]]  # How many items each has, and how many of those are too short to use.


def evaluation_runs(
    files: Sequence[tuple[SourceFile, str]], fields: Sequence[str], words: int, scratch: Path
) -> Evaluation:
    """Each string of a record is a text of its own.

    A text with fewer words than a run is listed whole. Its start is listed too, under 0 words, so that one pass over a
    document shows whether it may hold any of them.
    """
    reader = FileReader(decoding_of(Source.model_validate({"path": ".", "text_field": ALL_FIELDS})), scratch)
    shortest, unseen = min(SHORTEST_ITEM, words), set(fields)
    found: dict[int, list[tuple[Hashes, Items]]] = defaultdict(list)
    numbers: dict[str, int] = {}
    tallies: dict[str, list[int]] = {}
    for batch, _ in batches(read_files(reader, files, 0, lambda _: None)):
        texts, owners = [], []
        for row in batch.to_pylist():
            own = _texts(row, fields, unseen)
            texts += own
            owners += [numbers.setdefault(row["source_file"], len(numbers)) << _ROW_BITS | row["source_row"]] * len(own)
        column, items = pa.array(texts, pa.string()), np.array(owners, np.int64)
        counts = np.concatenate([runs.counts for runs in word_runs(column, shortest)])
        lengths = np.where(counts, np.minimum(counts + shortest - 1, words), 0)
        for length in map(int, np.unique(lengths[lengths > 0])):
            rows = np.flatnonzero(lengths == length)
            for hashes, places in _runs(column, rows, length):
                found[length].append((hashes, items[places]))
            for hashes, places in _runs(column, rows, shortest) if length < words else ():
                firsts = np.unique(places, return_index=True)[1]
                found[0].append((hashes[firsts], items[places[firsts]]))
        names, usable = list(numbers), set(items[lengths > 0].tolist())
        for item in dict.fromkeys(owners):
            tally = tallies.setdefault(names[item >> _ROW_BITS], [0, 0])
            tally[:] = tally[0] + 1, tally[1] + (item not in usable)
    if unseen:
        raise UserError(f"selection.decontaminate_fields: no evaluation file has the field {min(unseen)!r}")
    if not found:
        raise UserError(
            f"selection.decontaminate: no text in those files has {shortest} words. Lower decontaminate_words."
        )
    tables = []
    for length in sorted(found):
        hashes, items = map(np.concatenate, zip(*found.pop(length), strict=True))
        distinct, firsts = np.unique(hashes, return_index=True)
        tables.append(pa.table({"words": np.full(len(firsts), length, "u1"), "run": distinct, "item": items[firsts]}))
    runs = one_batch(pa.concat_tables(tables)).replace_schema_metadata({"files": msgspec.json.encode(list(numbers))})
    return Evaluation(runs, tallies)


def _texts(row: dict[str, Any], fields: Sequence[str], unseen: set[str]) -> list[str]:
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
    unseen.difference_update(chosen)
    return [row["text"], *_strings(chosen if fields else record)]


def _runs(texts: pa.Array, rows: NDArray[np.int64], words: int) -> Iterator[tuple[Hashes, NDArray[np.int64]]]:
    """The runs of these rows, and the row of each."""
    first = 0
    for hashes, counts in word_runs(texts.take(rows), words):
        yield hashes.copy(), np.repeat(rows[first : first + len(counts)], counts)
        first += len(counts)


def _strings(value: Any) -> Iterator[str]:
    waiting = [value]
    for each in waiting:
        if isinstance(each, str):
            yield each
        elif isinstance(each, dict | list):
            waiting += each.values() if isinstance(each, dict) else each


class _Index:
    """The runs of one length, and a table by their top bits that clears nearly every other run in one look."""

    def __init__(self, runs: pa.RecordBatch) -> None:
        self._known, self._items = runs["run"].to_numpy(), runs["item"].to_numpy()
        bits = len(runs).bit_length() + 1
        self._shift, self._table = np.uint64(64 - bits), np.zeros(1 << bits, np.uint8)
        np.bitwise_or.at(self._table, self._known >> self._shift, _bit(self._known))

    def first_items(self, texts: pa.Array, words: int) -> Items:
        """For each text, the first item that shares a run with it."""
        found, first = np.full(len(texts), _NO_ITEM), 0
        for hashes, counts in word_runs(texts, words):
            suspects = np.flatnonzero(self._table[(hashes >> self._shift).view(np.int64)] & _bit(hashes))
            places = np.searchsorted(self._known, hashes[suspects])
            shared = self._known.take(places, mode="clip") == hashes[suspects]
            rows = first + np.searchsorted(np.cumsum(counts), suspects[shared], "right")
            np.minimum.at(found, rows, self._items[places[shared]])
            first += len(counts)
        return found


def _bit(hashes: Hashes) -> NDArray[np.uint8]:
    return np.uint8(1) << (hashes.astype(np.uint8) & np.uint8(7))


@lru_cache(maxsize=1)
def _indexes(evaluation: Path) -> tuple[dict[int, _Index], list[str]]:
    runs = map_arrow(evaluation)
    ends = np.searchsorted(runs["words"].to_numpy(), np.arange(256, dtype=np.uint8))
    indexes = {words: _Index(runs[start:stop]) for words, (start, stop) in enumerate(pairwise(ends)) if stop > start}
    return indexes, msgspec.json.decode(runs.schema.metadata[b"files"])


def contaminated(documents: pa.RecordBatch, evaluation: Path, words: int) -> dict[int, tuple[str, int]]:
    """By index, the file and row of the first item that each holds. Held-out documents may well be those items."""
    (indexes, files), texts = _indexes(evaluation), documents["text"]
    found = indexes[words].first_items(texts, words) if words in indexes else np.full(len(texts), _NO_ITEM)
    if 0 in indexes:
        rows = np.flatnonzero(indexes[0].first_items(texts, SHORTEST_ITEM) != _NO_ITEM)
        for length in indexes.keys() - {0, words}:
            found[rows] = np.minimum(found[rows], indexes[length].first_items(texts.take(rows), length))
    found[np.flatnonzero(pc.not_equal(documents["split"], "train"))] = _NO_ITEM
    items = {int(row): divmod(int(found[row]), 1 << _ROW_BITS) for row in np.flatnonzero(found != _NO_ITEM)}
    return {row: (files[file], place) for row, (file, place) in items.items()}
