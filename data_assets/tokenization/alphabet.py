"""What each character means to a tokenizer, and the two passes over text that need it.

`split` cuts text into spans, whose ids do not depend on what is around them. `spell` turns spans into words of symbols,
which are what a model works on. A character is described when it is first met.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, njit, uint64
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]

# What may hold between two characters: a span starts at the first; one starts at the second; they may begin `'ll`.
CUT_BEFORE, CUT, CONTRACTION = 1, 2, 1 << 9
BREAK = -1  # The symbol that ends a word.
AFTER_ANY, ALWAYS = 4, 5  # For `Character.reach`.
CLASSES = 8

_START, _WANTED, _UNSEEN = 253, 254, 255  # In place of a class.
_CODES = 1 << 21  # All that four bytes can spell, so that no text reads past a table.
_PADDING = 16
# For each byte, the places of the bits that are set, and last how many those are.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
_SET_BITS = np.column_stack([np.argsort(1 - _BITS, axis=1, kind="stable"), _BITS.sum(axis=1)]).astype(np.int32).ravel()
_SPELLING = np.dtype([("start", "u4"), ("size", "u2"), ("reach", "u2")])


class Character(NamedTuple):
    kind: int  # Its class, below `CLASSES`.
    symbols: Sequence[int] = ()
    reach: int = 0  # After a character of at most this many bytes, only `tokenizers` knows what becomes of it.


class Words(NamedTuple):
    symbols: Ints
    bounds: Ints  # Of the words, in `symbols`.
    firsts: Ints  # Each span's first word, and the end. A span has none if it is left to `tokenizers`.


def padded(data: Bytes) -> Bytes:
    """A copy that the kernels may read a little beyond."""
    return np.concatenate([data, np.zeros(_PADDING, np.uint8)])


class Alphabet:
    def __init__(self, describe: Callable[[str], Character], cuts: Bytes, word_prefix: int = BREAK) -> None:
        """`cuts[a, b]` holds between characters of the classes `a` and `b`. Each word starts with `word_prefix`."""
        self._describe, self._word_prefix = describe, word_prefix
        self._classes = np.full(_CODES, _UNSEEN, np.uint8)
        self._spellings, self._symbols, self._most_per_byte = np.zeros(_CODES, _SPELLING), np.zeros(0, np.int32), 1
        self._learn(list(range(128)))
        # An ASCII character is a class by itself, which saves a look-up and lets a tokenizer refine `cuts`.
        classes = np.concatenate([self._classes[:128] - 128, np.arange(CLASSES)])
        self.cuts = np.zeros((256, 256), np.uint16, order="F")
        self.cuts[: len(classes), : len(classes)] = cuts[np.ix_(classes, classes)]
        self.cuts[_START] = CUT
        # More cuts before a character that is not ASCII, by its first byte and the byte before.
        self.byte_cuts = np.zeros((256, 256), np.uint8, order="F")

    def _learn(self, codes: list[int]) -> None:
        described = [self._describe(chr(code)) for code in codes]
        sizes = np.array([len(each.symbols) for each in described])
        starts = len(self._symbols) + np.cumsum(sizes) - sizes
        symbols = np.array([symbol for each in described for symbol in each.symbols], np.int32)
        widths = np.searchsorted([0, 0x80, 0x800, 0x10000], codes, side="right")
        self._symbols = np.concatenate([self._symbols, symbols])
        self._most_per_byte = max(self._most_per_byte, int(np.ceil((sizes / widths).max())))
        self._spellings["start"][codes], self._spellings["size"][codes] = starts, sizes
        self._spellings["reach"][codes] = [each.reach for each in described]
        self._classes[codes] = [128 + each.kind for each in described]

    def split(self, data: Bytes, edges: Ints) -> tuple[Ints, Ints]:
        """The bounds of all spans in `padded` data, and the first span of each document and of the end."""
        bounds, firsts = np.empty(len(data), np.int32), np.empty(len(edges), np.int32)
        tables = self._classes, self.cuts.ravel("F"), self.byte_cuts.ravel("F"), _SET_BITS
        while not _split(data, edges, *tables, bounds, firsts):
            wanted = np.flatnonzero(self._classes == _WANTED)
            self._classes[wanted] = _UNSEEN
            self._learn(wanted.tolist())
        return bounds[: firsts[-1] + 1], firsts

    def spell(self, data: Bytes, starts: Ints, stops: Ints) -> Words:
        """For spans that `split` has found."""
        most = int((stops - starts).sum()) * self._most_per_byte + len(starts) + 1
        words = Words(np.empty(most, np.int32), np.empty(most, np.int32), np.empty(len(starts) + 1, np.int32))
        _spell(data, starts, stops, self._spellings, self._symbols, self._word_prefix, *words)
        bounds = words.bounds[: words.firsts[-1] + 1]
        return Words(words.symbols[: bounds[-1]], bounds, words.firsts)


@njit(inline="always")
def _decode(data: Bytes, at: int) -> tuple[int, int]:
    """The code point and size of a character that is not ASCII."""
    first, second = int64(data[uint64(at)]), data[uint64(at + 1)] & 63
    if first < 0xE0:
        return (first & 31) << 6 | second, 2
    rest = second << 6 | data[uint64(at + 2)] & 63
    if first < 0xF0:
        return (first & 15) << 12 | rest, 3
    return (first & 7) << 18 | rest << 6 | data[uint64(at + 3)] & 63, 4


@njit(cache=True)
def eight_bytes(data: Bytes, at: Any) -> Any:
    """The compiler makes one load of this."""
    value = uint64(0)
    for index in range(8):
        value |= uint64(data[at + uint64(index)]) << uint64(8 * index)
    return value


@njit(cache=True, nogil=True)
def _split(
    data: Bytes,
    edges: Ints,
    classes: Bytes,
    cuts: NDArray[np.uint16],
    byte_cuts: Bytes,
    set_bits: Ints,
    bounds: Ints,
    firsts: Ints,
) -> bool:
    """Returns whether it knew every character. Every place is written and few are kept: a branch would cost more."""
    count, known = 0, True
    for document in range(len(edges) - 1):
        firsts[document] = count
        at, stop = int64(edges[document]), int64(edges[document + 1])
        last, last_kind, last_starts = at, _START, 0
        while at < stop:
            block = eight_bytes(data, uint64(at))
            if not block & uint64(0x8080808080808080) and at + 8 <= stop and last == at - 1:
                # Eight ASCII characters at once. Bit `i` is for a span that starts at `last + i`.
                flags = last_starts | int64(cuts[uint64(data[uint64(at)] << 8 | last_kind)])
                for index in range(1, 8):
                    flags |= int64(cuts[block >> uint64(8 * index - 8) & uint64(0xFFFF)]) << index
                if flags < CONTRACTION:
                    row = 9 * (flags & 255)
                    for index in range(8):
                        bounds[uint64(count + index)] = last + set_bits[uint64(row + index)]
                    count += set_bits[uint64(row + 8)]
                    last, last_kind, last_starts = at + 7, int64(block >> uint64(56)), flags >> 8
                    at += 8
                    continue
            byte = int64(data[uint64(at)])
            if byte < 128:
                kind, size, flags = byte, 1, int64(cuts[uint64(byte << 8 | last_kind)])
                if flags & CONTRACTION and last_starts:
                    second = data[uint64(at + 1)] if at + 1 < stop else 0
                    ending = 108 if byte == 108 else 101 if byte == 114 or byte == 118 else 0  # ll, re and ve.
                    if not ending or second == ending:
                        bounds[uint64(count)] = last
                        count += 1
                        at += 2 if ending else 1
                        last, last_kind, last_starts = at, _START, 0
                        continue
            else:
                code, size = _decode(data, at)
                kind = int64(classes[uint64(code)])
                if kind >= _WANTED:
                    classes[uint64(code)], known = _WANTED, False
                flags = int64(cuts[uint64(kind << 8 | last_kind)] | byte_cuts[uint64(byte << 8 | data[at - 1])])
            bounds[uint64(count)] = last
            count += last_starts | flags & CUT_BEFORE
            last, last_kind, last_starts = at, kind, flags >> 1 & 1
            at += size
        bounds[count] = last
        count += last_starts
    bounds[count], firsts[len(edges) - 1] = edges[len(edges) - 1], count
    return known


@njit(cache=True)
def _spell(
    data: Bytes,
    starts: Ints,
    stops: Ints,
    spellings: NDArray[np.void],
    table: Ints,
    word_prefix: int,
    symbols: Ints,
    bounds: Ints,
    firsts: Ints,
) -> None:
    words, bounds[0] = 0, 0
    for span in range(len(starts)):
        firsts[span] = words
        at, last_size = int64(starts[span]), ALWAYS
        count = word_start = int64(bounds[words])
        while at < stops[span]:
            code, size = int64(data[uint64(at)]), 1
            if code >= 128:
                code, size = _decode(data, at)
            spelling = spellings[uint64(code)]
            if spelling["reach"] >= last_size:
                words, word_start = int64(firsts[span]), count
                break
            for index in range(spelling["start"], spelling["start"] + spelling["size"]):
                symbol = table[uint64(index)]
                if symbol != BREAK:
                    if count == word_start and word_prefix != BREAK:
                        symbols[uint64(count)] = word_prefix
                        count += 1
                    symbols[uint64(count)] = symbol
                    count += 1
                elif count > word_start:
                    words += 1
                    bounds[words], word_start = count, count
            at, last_size = at + size, size
        if count > word_start:
            words += 1
            bounds[words] = count
    firsts[len(starts)] = words
