"""The lines and tokens of texts, which all the filters share.

Lines end where `str.splitlines` ends them. Tokens are cut as an English word tokenizer cuts them: at spaces, with
punctuation split from either end and from between two words. A word is a token with a letter or a digit.

Released stores hold the verdicts of `gopher`, so a change to either rule changes that step's version.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.characters import (
    ALPHANUMERIC,
    EDGE,
    JOINER,
    LETTER,
    LINE_BREAK,
    SPACE,
    UPPER,
    Bytes,
    Kinds,
    character_at,
    character_before,
    character_tables,
)
from data_assets.slicing import row_ranges
from data_assets.store.tables import ragged

_SLICE_BYTES = 1 << 17  # Taken at a time: little enough that its tokens stay in the processor's cache.
_ODD = np.uint64(0x9E3779B97F4A7C15)
_SPACES, _HIGH_BITS = np.uint64(0x2020202020202020), np.uint64(0x8080808080808080)
_DOT, _EQUALS, _RETURN, _NEWLINE = b".=\r\n"

Offsets = NDArray[np.int64]
Counts = NDArray[np.int64]
Hashes = NDArray[np.uint64]


class Tokens(NamedTuple):
    """Those of document `i` are at `offsets[i]:offsets[i + 1]`."""

    offsets: Offsets
    hashes: Hashes
    lengths: NDArray[np.uint32]  # In characters.
    kinds: Kinds  # Of all its characters together.


def text_slices(texts: pa.Array) -> Iterator[tuple[slice, Bytes, Offsets]]:
    """Some rows at a time, with their bytes and offsets. The types never vary, so a loop is compiled once."""
    text, offsets = ragged(texts)
    for start, stop in row_ranges(offsets, _SLICE_BYTES):
        own = text[offsets[start] : offsets[stop]]
        own.flags.writeable = False
        yield slice(start, stop), own, offsets[start : stop + 1].astype(np.int64) - offsets[start]


@numba.njit(cache=True)
def eight_bytes(text: Bytes, at: int) -> np.uint64:
    eight = np.uint64(0)
    for byte in range(8):  # Compiles to one load.
        eight |= np.uint64(text[np.uint64(at) + np.uint64(byte)]) << np.uint64(8 * byte)
    return eight


@numba.njit(cache=True, forceinline=True)
def line_at(text: Bytes, start: int, stop: int, kinds: Kinds) -> tuple[int, int, int]:
    """Where the line ends, where the next one starts, and its length in characters."""
    at, continuations = start, 0
    while at < stop:
        while at + 8 < stop:  # Pass over printable ASCII eight bytes at a time.
            eight = eight_bytes(text, at)
            if (eight | eight - _SPACES) & _HIGH_BITS:
                break
            at += 8
        while at + 1 < stop and 0x20 <= text[np.uint64(at)] < 0x80:
            at += 1
        code, after = character_at(text, at)
        if kinds[np.uint64(code)] & LINE_BREAK:
            after += code == _RETURN and after < stop and text[np.uint64(after)] == _NEWLINE
            return at, after, at - start - continuations
        at, continuations = after, continuations + after - at - 1
    return at, at, at - start - continuations


@numba.njit(cache=True, forceinline=True)
def strip(text: Bytes, start: int, stop: int, kinds: Kinds) -> tuple[int, int]:
    """The span without the spaces at its ends."""
    while start < stop:
        code, after = character_at(text, start)
        if not kinds[np.uint64(code)] & SPACE:
            break
        start = after
    while start < stop:
        code, before = character_before(text, stop)
        if not kinds[np.uint64(code)] & SPACE:
            break
        stop = before
    return start, stop


def tokenize(text: Bytes, offsets: Offsets) -> Tokens:
    room = len(text) + 1  # Only the pages that are written take memory.
    hashes, lengths, kinds = np.empty(room, np.uint64), np.empty(room, np.uint32), np.empty(room, np.uint16)
    firsts = np.zeros_like(offsets)
    _tokenize(text, offsets, character_tables().kinds, firsts, hashes, lengths, kinds)
    return Tokens(firsts, hashes[: firsts[-1]], lengths[: firsts[-1]], kinds[: firsts[-1]])


def token_hashes(words: str) -> Hashes:
    text = np.frombuffer(words.encode(), np.uint8)
    return tokenize(text, np.array([0, len(text)])).hashes


@numba.njit(cache=True)
def _extend(hashed: np.uint64, code: int) -> np.uint64:
    return ((hashed << np.uint64(5) | hashed >> np.uint64(59)) ^ np.uint64(code)) * _ODD


@numba.njit(cache=True)
def _tokenize(
    text: Bytes,
    offsets: Offsets,
    kinds: Kinds,
    firsts: Offsets,
    hashes: Hashes,
    lengths: NDArray[np.uint32],
    token_kinds: Kinds,
) -> None:
    none, one = np.uint64(0), np.uint64(1)
    count = none
    for document in range(len(offsets) - 1):
        at, stop = offsets[document], offsets[document + 1]
        hashed, length, seen, previous, scanned = none, 0, 0, 0, at
        leading, trailing = True, False  # Whether only punctuation lies between here and the last, or next, space.
        while at < stop:
            code, at = character_at(text, at)
            kind = int(kinds[np.uint64(code)])
            if kind & ALPHANUMERIC:
                hashed, length, seen, previous, leading = _extend(hashed, code), length + 1, seen | kind, kind, False
                continue

            alone = False  # Whether the character is a token of its own.
            if kind & SPACE:
                ends, leading, trailing = True, True, False
            elif leading and (kind & EDGE or code == _EQUALS):
                ends = alone = True
            else:
                ends = leading = False
                if at > scanned and (kind & EDGE or code == _DOT):
                    scanned, ends = at, True
                    while scanned < stop:
                        ahead, after = character_at(text, scanned)
                        if not (kinds[np.uint64(ahead)] & EDGE or ahead == _DOT):
                            ends = kinds[np.uint64(ahead)] & SPACE != 0
                            break
                        scanned = after
                    trailing = ends
                if trailing:
                    alone = code != _DOT  # A row of dots is one token.
                elif previous & ALPHANUMERIC and at < stop:
                    following = LETTER if kind & JOINER else UPPER if code == _DOT else 0
                    alone = kinds[np.uint64(character_at(text, at)[0])] & following != 0
                ends = ends or alone

            if ends:
                hashes[count], lengths[count], token_kinds[count] = hashed, length, seen
                count, hashed, length, seen = count + np.uint64(length > 0), none, 0, 0
            if alone:
                hashes[count], lengths[count], token_kinds[count] = _extend(none, code), 1, kind
                count += one
            elif not kind & SPACE:
                hashed, length, seen = _extend(hashed, code), length + 1, seen | kind
            previous = kind
        hashes[count], lengths[count], token_kinds[count] = hashed, length, seen
        count += np.uint64(length > 0)
        firsts[document + 1] = count
