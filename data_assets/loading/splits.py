"""Finding one split's rows in a snapshot's files, which hold all splits together."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.errors import UserError
from data_assets.loading.snapshot import Snapshot
from data_assets.store import tables
from data_assets.store.manifests import Manifest, Part


def documents_in(holder: Manifest | Part, split: str) -> int:
    return holder.counts.get(f"documents:{split}", 0)


def splits_of(manifests: Sequence[Manifest]) -> list[str]:
    """Those that have documents, `train` first."""
    names = {name for manifest in manifests for name, count in manifest.counts.items() if count}
    splits = (name.partition(":")[2] for name in names if name.startswith("documents:"))
    return sorted(splits, key=lambda split: (split != "train", split))


def require_split(snapshot: Snapshot, kind: str, split: str) -> None:
    if split not in (splits := splits_of(snapshot.of(kind))):
        raise UserError(
            f"the chosen partitions have no documents in split {split!r}"
            + (f", only in {', '.join(splits)}" if splits else "")
        )


def rows_in(split: str, part: Part, path: Path) -> NDArray[np.int32]:
    if documents_in(part, split) == part.counts["documents"]:
        return np.arange(part.counts["documents"], dtype=np.int32)
    return np.asarray(pc.indices_nonzero(pc.equal(tables.map_arrow(path)["split"], split)), np.int32)
