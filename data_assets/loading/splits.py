"""Finding one split's rows in a snapshot's files, which hold all splits together."""

from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.snapshot import Snapshot
from data_assets.store import tables
from data_assets.store.manifests import Part


def require_split(snapshot: Snapshot, kind: str, split: str) -> None:
    counts = {name for manifest in snapshot.of(kind) for name, count in manifest.counts.items() if count}
    if f"documents:{split}" not in counts:
        splits = sorted(name.partition(":")[2] for name in counts if name.startswith("documents:"))
        raise UserError(
            f"the chosen partitions have no documents in split {split!r}"
            + (f", only in {', '.join(splits)}" if splits else "")
        )


def rows_in(split: str, part: Part, path: Path) -> NDArray[np.int32]:
    if part.counts.get(f"documents:{split}") == part.counts["documents"]:
        return np.arange(part.counts["documents"], dtype=np.int32)
    return np.asarray(pc.indices_nonzero(pc.equal(tables.map_arrow(path)["split"], split)), np.int32)
