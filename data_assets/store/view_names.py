"""Which files lie behind each SQL view. This module is light enough for planning; `views` has the columns."""

import re
from typing import NamedTuple


class Origin(NamedTuple):
    kind: str  # Of the asset whose manifests list the files.
    role: str


def _own(role: str) -> Origin:
    return Origin(role, role)


TABLES = {
    "documents": Origin("chunks", "documents"),
    "rejects": Origin("chunks", "rejects"),
    "dropped": Origin("selection", "dropped"),
    "shards": _own("shards"),
    "shard_stats": _own("shards"),
    "token_samples": Origin("shards", "token_samples"),
    "structure": _own("structure"),
    "byte_shards": _own("byte_shards"),
    "byte_stats": _own("byte_shards"),
    "entropies": _own("entropies"),
    "entropy_stats": _own("entropies"),
    "patches": _own("patches"),
    "patch_stats": _own("patches"),
}
# `kept` reads the chunks that the selection was made from, which need not be the newest.
KEPT_TABLES = {"considered": Origin("selection", "documents"), "omitted": Origin("selection", "omitted")}

VIEW_KINDS = {name: origin.kind for name, origin in TABLES.items()} | {"kept": "selection"}
PER_TOKENIZER_KINDS = ("shards", "structure")


def words_in(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def tables_in(sql: str) -> dict[str, Origin]:
    """All that the query may read, and perhaps more: any word counts."""
    words = words_in(sql)
    return {name: origin for name, origin in TABLES.items() if name in words} | (KEPT_TABLES if "kept" in words else {})
