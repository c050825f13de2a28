"""Hashes of every run of so many words: the shingles of near duplicates, and the runs shared with a benchmark.

A word is a stretch of letters, digits and `_`, in lower case. In scripts written without spaces each character is a
word, and so is an emoji. All else only parts words. Texts are read in Unicode's normal form NFKC.
"""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from data_assets.curation.characters import ALPHANUMERIC, MARK, PICTURE, UNSPACED, Bytes, character_at, character_tables
from data_assets.slicing import row_ranges
from data_assets.store.tables import ragged

_SLICE_BYTES = 1 << 19  # Hashed at a time: little enough to stay in the processor's cache.
_ODD = np.uint64(0x9E3779B97F4A7C15)
_UNDERSCORE = ord("_")
_JAMO, _VARIANT_IDEOGRAPHS = slice(0x1100, 0x1200), slice(0x2F800, 0x2FA20)
_ASCII_LOWERCASE = np.array(list(bytes(range(0x80)).lower()), np.uint64)
_ASCII_MASKS = np.array([2**64 - 1 if chr(code).isalnum() or code == _UNDERSCORE else 0 for code in range(0x80)], "u8")


class Runs(NamedTuple):
    """Those of some consecutive documents, in order. A document with too few words has none."""

    hashes: NDArray[np.uint64]
    counts: NDArray[np.int64]


def word_runs(texts: pa.Array, words: int) -> Iterator[Runs]:
    for start, stop in row_ranges(ragged(texts)[1], _SLICE_BYTES):
        text, offsets = ragged(_with_normal_words(texts[start:stop]))
        hashes, counts = np.empty(offsets[-1] - offsets[0] + 1, np.uint64), np.empty(stop - start, np.int64)
        _hash_runs(text, offsets, words, *character_tables(), hashes, counts)
        yield Runs(hashes[: counts.sum()], counts)


def normalized(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _with_normal_words(texts: pa.Array) -> pa.Array:
    """Normalizing is slow, so it is done only to the texts whose words it may change."""
    rows = np.flatnonzero(~pc.string_is_ascii(texts).fill_null(True).to_numpy(zero_copy_only=False))
    if not len(rows) or not (chosen := _holding(*ragged(texts), rows, _unstable())).any():
        return texts
    changed = pa.array(map(normalized, texts.filter(chosen).to_pylist()), texts.type)
    return pc.replace_with_mask(texts, chosen, changed)


@cache
def _unstable() -> NDArray[np.bool_]:
    """For each character, whether a word may change with it. A no-break space, say, parts words in any form."""
    kinds = character_tables().kinds
    unstable, in_word = kinds & MARK != 0, kinds & (ALPHANUMERIC | PICTURE) != 0
    in_word[_UNDERSCORE] = unstable[_JAMO] = unstable[_VARIANT_IDEOGRAPHS] = True
    for character in filter(unicodedata.decomposition, map(chr, range(0x20000))):
        if (normal := normalized(character)) != character:
            unstable[ord(character)] |= any(in_word[ord(each)] for each in character + normal)
    return np.asarray(unstable)


@numba.njit(cache=True)
def _holding(
    text: Bytes, offsets: NDArray[np.int32], rows: NDArray[np.int64], wanted: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    found = np.zeros(len(offsets) - 1, np.bool_)
    for row in rows:
        own = text[offsets[row] : offsets[row + 1]]
        for at in range(len(own)):
            if own[at] >= 0xC0 and wanted[character_at(own, at)[0]]:
                found[row] = True
                break
    return found


@numba.njit(cache=True)
def scramble(value: np.uint64) -> np.uint64:
    value = (value ^ value >> np.uint64(32)) * _ODD
    value = (value ^ value >> np.uint64(29)) * _ODD
    return value ^ value >> np.uint64(32)


@numba.njit(cache=True)
def _hash_runs(
    text: Bytes,
    offsets: NDArray[np.int32],
    words: int,
    kinds: NDArray[np.uint16],
    lowercase: NDArray[np.uint32],
    hashes: NDArray[np.uint64],
    counts: NDArray[np.int64],
) -> None:
    none, one = np.uint64(0), np.uint64(1)
    oldest_weight = one
    for _ in range(words - 1):
        oldest_weight *= _ODD
    first = 0
    for document in range(len(counts)):
        at, stop = np.uint64(offsets[document]), np.uint64(offsets[document + 1])
        word, end, alone = none, np.uint64(first), False
        while at < stop:
            while (
                at < stop and text[at] < 0x80 and not alone
            ):  # With no branch at a word's end, which is hard to guess.
                letter, inside = _ASCII_LOWERCASE[text[at]], _ASCII_MASKS[text[at]]
                hashes[end] = word
                end += np.uint64(word != none) & ~inside
                word, at = (word * _ODD + letter) & inside, at + one
            if at == stop:
                break
            code, following = character_at(text, np.int64(at))  # type: ignore[arg-type]
            kind, at = kinds[code], np.uint64(following)
            if not (kind & MARK and word):
                in_word = kind & (ALPHANUMERIC | PICTURE) != 0 or code == _UNDERSCORE
                was_alone, alone = alone, kind & (UNSPACED | PICTURE) != 0
                if word and (not in_word or alone or was_alone):
                    hashes[end], word, end = word, none, end + one
                if not in_word:
                    continue
            word = word * _ODD + lowercase[code]
        hashes[end] = word
        found = np.int64(end) - first + (word != none)

        counts[document] = found - words + 1 if found >= words else 0
        own, run = hashes[first : first + found], none
        for index in range(found):  # In place: a run's hash replaces that of its first word.
            own[index] = scramble(own[index])
            run = run * _ODD + own[index]
            if index >= words - 1:
                start = np.uint64(index - words + 1)
                own[start], run = scramble(run), run - own[start] * oldest_weight
        first += counts[document]
