"""`no_leakage` between partitions: held-out documents that another partition trains on."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

from data_assets.engine.checks import MAX_EXAMPLES, Check
from data_assets.engine.context import Context
from data_assets.engine.work import Task, Unit
from data_assets.store.hashing import digest
from data_assets.store.manifests import Manifest, Part, Verdict
from data_assets.store.objects import File
from data_assets.store.side_files import KEPT_ROLES

_MEMORY_LIMIT = "1GB"  # Past this, DuckDB joins on disk.
_LEAKS = (
    "SELECT held.partition, held.id, held.split, train.partition AS train_partition, train.id AS in_train "
    "FROM kept held JOIN (SELECT text_hash, partition, min(id) AS id FROM kept "
    "SEMI JOIN (FROM kept WHERE split <> 'train') AS wanted USING (text_hash) WHERE split = 'train' GROUP BY ALL) "
    "train USING (text_hash) WHERE held.split <> 'train' AND held.bytes > 0"
)
_PAIRS = f"""
SELECT partition, train_partition, count(*), any_value(leaked),
       min(concat_ws(' | ', partition, id, split, train_partition, in_train), {MAX_EXAMPLES})
FROM leaks JOIN (SELECT partition, count(DISTINCT id) AS leaked FROM leaks GROUP BY ALL) USING (partition)
GROUP BY partition, train_partition ORDER BY 1, 2
"""


class _Pair(NamedTuple):
    held: str
    train: str
    rows: int
    leaked: int  # Of the documents that `held` holds out, to any partition.
    examples: list[str]


class Leak(NamedTuple):
    verdict: Verdict
    partners: list[str]
    trains: bool  # Whether this partition has the copies in train, and not only the held-out documents.


def find_leaks(context: Context, check: Check, selections: Mapping[str, Manifest]) -> dict[str, Leak]:
    """Where too much of a partition's held-out text is trained on, both it and those that train on it fail."""
    held_out = {
        key: manifest.counts.get("documents", 0) - manifest.counts.get("documents:train", 0)
        for key, manifest in selections.items()
    }
    if len(selections) < 2 or not any(held_out.values()):
        return {}
    chunks = [
        {role: file for role, file in part.files.items() if role in KEPT_ROLES}
        for key in sorted(selections)
        for part in selections[key].parts
        if part.documents
    ]
    # The hashes are copied out of each chunk once, so that a change to one partition reads no other's text.
    hashed = context.run([Unit(digest("text hashes", own), _write_hashes, own) for own in chunks], checked=False)
    files = [part.files["hashes"] for part in hashed]
    (found,) = context.run([Unit(digest(_LEAKS, _PAIRS, files), partial(_pairs, files), reads=files)], checked=False)

    by_partition = defaultdict(list)
    for pair in (_Pair(*row) for row in found.report["pairs"]):
        if pair.leaked / held_out[pair.held] > check.tolerance:
            for key in {pair.held, pair.train}:
                by_partition[key].append(pair)
    leaks = {}
    for key, pairs in by_partition.items():
        held, train = sorted({pair.held for pair in pairs}), sorted({pair.train for pair in pairs})
        if partners := sorted({*held, *train} - {key}):
            detail = (
                f"{sum(pair.rows for pair in pairs):,} found in {sum(map(held_out.__getitem__, held)):,} held-out "
                f"documents of {', '.join(held)}; the copies are in the train split of {', '.join(train)}"
            )
            sql = f"{_LEAKS} AND held.partition IN {held} AND '{key}' IN (held.partition, train.partition)"
            examples = sorted(example for pair in pairs for example in pair.examples)[:MAX_EXAMPLES]
            leaks[key] = Leak(Verdict(check.name, False, check.blocking, detail, sql, examples), partners, key in train)
    return leaks


def _write_hashes(task: Task) -> list[Part]:
    import pyarrow as pa

    return [
        Part({"hashes": task.write_parquet(pa.table(task.kept(["partition", "split", "id", "bytes", "text_hash"])))})
    ]


def _pairs(files: Sequence[File], task: Task) -> list[Part]:
    from data_assets.store.sql import cursor, parquet_scan

    with cursor(task.store, threads=1, memory_limit=_MEMORY_LIMIT) as database:
        database.execute(f"CREATE TEMP VIEW kept AS FROM {parquet_scan(list(map(task.read, files)))}")
        database.execute(f"CREATE TEMP TABLE leaks AS {_LEAKS}")
        return [Part(report={"pairs": database.execute(_PAIRS).fetchall()})]
