"""Starting the product's own processes quickly. A user's process, which calls `open_store`, is left as it is."""

import gc
import sys

_ALLOCATIONS_PER_COLLECTION = 50_000


def collect_garbage_rarely() -> None:
    """Imports and the decoding of small records make many objects and no cycles, so searching them is wasted."""
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def import_arrow_without_pandas() -> None:
    """Arrow imports pandas when it first makes an array, which takes longer than most chunks. It tries only once."""
    import pyarrow as pa

    sys.meta_path.insert(0, hiding := _HidePandas())
    try:
        pa.array([])
    finally:
        sys.meta_path.remove(hiding)


class _HidePandas:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
