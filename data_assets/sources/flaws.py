"""What looks wrong with a text. Patterns are slow, so this goes by the bytes of a whole column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.store import tables

Bytes = NDArray[np.uint8]
Places = NDArray[np.intp]

_BLOCK_BYTES = 1 << 18  # So that NumPy's temporary arrays stay in the processor's cache.
_FLAWS = pa.array([None, "blank", "mis-decoded", "binary"])
_VISIBLE = r"[^\s\pZ\x{feff}]"
_STARTS_SPACE = np.isin(np.arange(256), [*range(ord(" ") + 1), 0xC2, 0xE1, 0xE2, 0xE3, 0xEF])  # In UTF-8.
_BYTES_PER_MISREADING = 2000


def find_flaws(texts: pa.Array) -> pa.Array:
    """For each text `blank`, `mis-decoded`, `binary` or null. The texts are valid UTF-8."""
    content, offsets = tables.ragged(texts)
    content, offsets = content[offsets[0] : offsets[-1]], offsets - offsets[0]
    kinds = np.zeros(len(texts), np.int8)
    highest = tables.reduce_rows(np.maximum, content, offsets)
    kinds[highest <= ord(" ")] = 1

    foreign = np.flatnonzero(highest > 0x7F)
    kinds[_invisible(texts, foreign[_STARTS_SPACE[content[offsets[foreign]]]])] = 1
    signs = np.zeros(len(texts), np.int64)
    for start in range(0, len(content), _BLOCK_BYTES):
        block = content[start : start + _BLOCK_BYTES]
        if len(foreign) and block.max() > 0x7F:
            np.add.at(signs, _misread(content, offsets, _may_be_misread(block) + start), 1)
        kinds[_rows_at(offsets, _controls(block) + start)] = 3
    kinds[(signs > 0) & (signs * _BYTES_PER_MISREADING >= np.diff(offsets)) & (kinds != 3)] = 2
    return _FLAWS.take(kinds)


def _invisible(texts: pa.Array, rows: Places) -> Places:
    if not len(rows):
        return rows
    some = texts if len(rows) == len(texts) else texts.take(rows)
    return rows.compress(~np.asarray(pc.match_substring_regex(some, _VISIBLE)))


def _rows_at(offsets: NDArray[np.int32], places: Places) -> Places:
    return np.searchsorted(offsets, places, side="right") - 1


def _may_be_misread(block: Bytes) -> Places:
    """The characters that start with C2, E2 or EF."""
    return np.flatnonzero((block | 0x20 == 0xE2) | (block == 0xEF))


def _misread(content: Bytes, offsets: NDArray[np.int32], places: Places) -> Places:
    """The row of each of these characters that is a sign of misreading."""
    if not len(places):
        return places
    first, second, third = (content.take(places + step, mode="clip") for step in range(3))
    is_control = (first == 0xC2) & (second < 0xA0) & (second != 0x85)  # C1, but for its line end.
    is_replacement = (first == 0xEF) & (second == 0xBF) & (third == 0xBD)
    # The first two bytes of a UTF-8 character read as Latin-1 or Windows-1252: Â, Ã, Ð or Ñ and U+A0 to U+BF, or â€.
    after = np.flatnonzero(content.take(places - 2, mode="clip") == 0xC3)
    letter, first, second, third = content[places[after] - 1], first[after], second[after], third[after]
    is_latin = np.isin(letter, [0x82, 0x83, 0x90, 0x91]) & (first == 0xC2) & (second >= 0xA0)
    pairs = places[after[is_latin | ((letter == 0xA2) & (first == 0xE2) & (second == 0x82) & (third == 0xAC))]]
    rows = _rows_at(offsets, pairs)
    return np.append(_rows_at(offsets, places[is_control | is_replacement]), rows[pairs > offsets[rows]])


def _controls(block: Bytes) -> Places:
    """But for white space (9 to 13) and escape."""
    if block.min() >= 9 and (block - np.uint8(14)).min() >= 18:
        return np.empty(0, np.intp)
    return np.flatnonzero((block < 9) | ((block > 13) & (block < 32) & (block != 27)))
