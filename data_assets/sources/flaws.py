"""Marking texts that look wrong, while they are at hand, so that no check has to decompress them again."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.store import tables

Bytes = NDArray[np.uint8]

_BLOCK_BYTES = 1 << 18
_FLAWS = pa.array([None, "blank", "mis-decoded", "binary"])
_VISIBLE = r"[^\s\pZ\x{feff}]"
# U+FFFD; C1 controls; and the first two bytes of a UTF-8 character read as Latin-1 or Windows-1252.
_MISREAD = r"[\x{fffd}\x{80}-\x{84}\x{86}-\x{9f}]|[\x{c2}\x{c3}\x{d0}\x{d1}][\x{a0}-\x{bf}]|\x{e2}\x{20ac}"
_BYTES_PER_MISREADING = 2000


def find_flaws(texts: pa.Array) -> pa.Array:
    """For each text `blank`, `mis-decoded`, `binary` or null. Patterns are slow, so bytes rule most texts out first."""
    content, offsets = tables.ragged(texts)
    content, offsets = content[offsets[0] : offsets[-1]], offsets - offsets[0]
    sizes, kinds = np.diff(offsets), np.zeros(len(texts), np.int8)
    highest = tables.reduce_rows(np.maximum, content, offsets)
    kinds[highest <= ord(" ")] = 1

    if len(foreign := np.flatnonzero(highest > 0x7F)):
        some = _some(texts, foreign)
        visible = pc.match_substring_regex(some, _VISIBLE).to_numpy(zero_copy_only=False)
        kinds[foreign[~visible]] = 1
        most = _count(_may_be_misread, *tables.ragged(some))
        suspects = foreign[most * _BYTES_PER_MISREADING >= sizes[foreign]]
        signs = pc.count_substring_regex(_some(texts, suspects), _MISREAD).to_numpy().astype(np.int64)
        kinds[suspects[signs * _BYTES_PER_MISREADING >= sizes[suspects]]] = 2
    kinds[_count(_is_control, content, offsets) > 0] = 3
    return _FLAWS.take(kinds)


def _some(texts: pa.Array, rows: NDArray[np.intp]) -> pa.Array:
    return texts if len(rows) == len(texts) else texts.take(rows)


def _count(test: Callable[[Bytes], NDArray[np.bool_]], content: Bytes, offsets: NDArray[np.int32]) -> NDArray[np.int64]:
    """How many bytes of each text pass. `test` is given a block and the byte after it, so that memory is bounded."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    for start in range(offsets[0], offsets[-1], _BLOCK_BYTES):
        found = test(content[start : min(start + _BLOCK_BYTES + 1, offsets[-1])])[:_BLOCK_BYTES]
        if len(places := np.flatnonzero(found)):
            counts += np.diff(np.searchsorted(places, offsets - start))
    return counts


def _may_be_misread(content: Bytes) -> NDArray[np.bool_]:
    """In UTF-8, every sign of misreading has the byte C2, or ends in BF BD or 82 AC."""
    this, following = content[:-1], content[1:]
    found: NDArray[np.bool_] = (this == 0xC2) | ((this == 0xBF) & (following == 0xBD))
    found |= (this == 0x82) & (following == 0xAC)
    return found


def _is_control(content: Bytes) -> NDArray[np.bool_]:
    """But for white space (9 to 13) and escape."""
    if content.min() >= 9 and (content - np.uint8(14)).min() >= 18:
        return np.empty(0, np.bool_)
    controls: NDArray[np.bool_] = (content < 9) | ((content > 13) & (content < 32) & (content != 27))
    return controls
