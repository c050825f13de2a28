"""Marking texts that look wrong, while they are at hand, so that no check has to decompress them again."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.store import tables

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
        some = texts if len(foreign) == len(texts) else texts.take(foreign)
        kinds[foreign[~pc.match_substring_regex(some, _VISIBLE).to_numpy(zero_copy_only=False)]] = 1
        suspects = foreign[_most_signs(some) * _BYTES_PER_MISREADING >= sizes[foreign]]
        signs = pc.count_substring_regex(texts.take(suspects), _MISREAD).to_numpy().astype(np.int64)
        kinds[suspects[signs * _BYTES_PER_MISREADING >= sizes[suspects]]] = 2

    # Control characters, but for white space (9 to 13) and escape.
    if content.min(initial=9) < 9 or (content - np.uint8(14)).min(initial=18) < 18:
        controls = (content < 9) | ((content > 13) & (content < 32) & (content != 27))
        kinds[tables.reduce_rows(np.logical_or, controls, offsets)] = 3
    return _FLAWS.take(kinds)


def _most_signs(texts: pa.Array) -> NDArray[np.int64]:
    """A bound for each text. In UTF-8, every sign of misreading has the byte C2, or ends in BF BD or 82 AC."""
    content, offsets = tables.ragged(texts)
    this, following = content[offsets[0] : offsets[-1] - 1], content[offsets[0] + 1 : offsets[-1]]
    found = (this == 0xC2) | ((this == 0xBF) & (following == 0xBD)) | ((this == 0x82) & (following == 0xAC))
    signs: NDArray[np.int64] = np.diff(np.searchsorted(np.flatnonzero(found), offsets - offsets[0]))
    return signs
