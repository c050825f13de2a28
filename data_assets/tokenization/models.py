"""BPE, WordPiece and Unigram, step for step as `tokenizers` runs them, over many words at once.

A model takes the words' symbols and bounds, and overwrites both with ids and their bounds: no word has more ids than
symbols. BPE's symbols are ids, and the others' are code points. Merges and tries are hash tables of pairs.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from numba import int64, njit, uint64
from numpy.typing import NDArray

from data_assets.tokenization.alphabet import Ints

Model = Callable[[Ints, Ints], None]
Longs = NDArray[np.int64]

_BITS = 21  # An entry of a table is three numbers of this size: the pair, and its value.
_NONE = (1 << _BITS) - 1  # The value of a pair that is absent. It ranks after every merge.
_EMPTY = (1 << 63) - 1
_LOW = (1 << 32) - 1
_UNKNOWN_PENALTY = 10.0


class UnsupportedError(ValueError):
    """The tokenizer cannot be encoded by span."""


def bpe(vocabulary: Mapping[str, int], merges: Sequence[Sequence[str]]) -> Model:
    pairs = np.array([vocabulary[left] << _BITS | vocabulary[right] for left, right in merges], np.int64)
    table = _empty_table(len(pairs), max(len(pairs), *vocabulary.values()))
    _fill(table, pairs)
    return partial(_bpe, table, np.array([vocabulary[left + right] for left, right in merges], np.int32))


def wordpiece(settings: Mapping[str, Any]) -> Model:
    vocabulary = settings["vocab"]
    table, ends = _trie([settings["continuing_subword_prefix"], *vocabulary])
    tokens = np.full(ends.max() + 1, -1, np.int32)
    tokens[ends[1:]] = list(vocabulary.values())
    unknown, longest = vocabulary[settings["unk_token"]], settings["max_input_chars_per_word"]
    return partial(_wordpiece, table, tokens, int(ends[0]), unknown, longest)


def unigram(settings: Mapping[str, Any]) -> Model:
    scores = np.array([score for _, score in settings["vocab"]], np.float64)
    table, ends = _trie([piece for piece, _ in settings["vocab"]])
    tokens = np.full(ends.max() + 1, -1, np.int32)
    np.maximum.at(tokens, ends, np.arange(len(ends), dtype=np.int32))  # Of equal pieces, the last counts.
    return partial(_unigram, table, tokens, scores[tokens], settings["unk_id"] or 0, scores.min() - _UNKNOWN_PENALTY)


def _empty_table(entries: int, highest: int) -> Longs:
    if highest >= _NONE:
        raise UnsupportedError("its vocabulary is too large")
    return np.full(2 << entries.bit_length(), _EMPTY, np.int64)


def _trie(pieces: Sequence[str]) -> tuple[Longs, Longs]:
    """The table from a node and a code point to the next node, and the node where each piece ends. The root is 0."""
    codes = np.frombuffer("".join(pieces).encode("utf-32-le"), "<i4")
    table = _empty_table(len(codes) * 2 // 3 + 1, len(codes))  # Pieces share nodes, so it has room to spare.
    ends = np.fromiter(map(len, pieces), np.int64, len(pieces))
    _grow_trie(table, codes, ends)
    return table, ends


@njit(inline="always")
def _place(table: Longs, key: int) -> Any:
    """Where the key is, or would be."""
    mask = uint64(len(table) - 1)
    at = uint64(key) * uint64(0x9E3779B97F4A7C15) >> uint64(34) & mask
    while table[at] >> _BITS != key and table[at] != _EMPTY:
        at = at + uint64(1) & mask
    return at


@njit(inline="always")
def _look_up(table: Longs, first: Any, second: Any) -> Any:
    return table[_place(table, first << _BITS | second)] & _NONE


@njit(cache=True)
def _fill(table: Longs, keys: Longs) -> None:
    for rank in range(len(keys)):
        at = _place(table, keys[rank])
        table[at] = keys[rank] << _BITS | rank


@njit(cache=True)
def _grow_trie(table: Longs, codes: Ints, sizes: Longs) -> None:
    """Puts each piece's last node in place of its size."""
    nodes = start = 0
    for piece in range(len(sizes)):
        node = 0
        for index in range(start, start + sizes[piece]):
            key = node << _BITS | codes[index]
            at = _place(table, key)
            if table[at] == _EMPTY:
                nodes += 1
                table[at] = key << _BITS | nodes
            node = table[at] & _NONE
        start += sizes[piece]
        sizes[piece] = node


def _bpe(table: Longs, merged: Ints, symbols: Ints, bounds: Ints) -> None:
    longest = int(np.diff(bounds).max(initial=0)) + 1
    _merge(table, merged, symbols, bounds, np.empty(2 * longest, np.int64), *np.empty((2, longest), np.int32))


@njit(inline="always")
def _rank(tree: Longs, size: int, place: int, rank: Any) -> None:
    """Set the rank of the pair at a place, and the least above it."""
    node = uint64(size + place)
    least = rank << 32 | place
    tree[node] = least
    while node > uint64(1):
        least = min(least, tree[node ^ uint64(1)])
        node >>= uint64(1)
        tree[node] = least


@njit(cache=True)
def _merge(table: Longs, merged: Ints, symbols: Ints, bounds: Ints, tree: Longs, before: Ints, after: Ints) -> None:
    """The pair of lowest rank goes first, and of equals the leftmost. A tournament tree finds it."""
    count = stop = 0
    for word in range(1, len(bounds)):
        start, stop = stop, int64(bounds[word])
        size = stop - start
        for place in range(size):
            rank = _NONE
            if place + 1 < size:
                rank = _look_up(table, int64(symbols[uint64(start + place)]), symbols[uint64(start + place + 1)])
            tree[uint64(size + place)] = rank << 32 | place
            before[uint64(place)], after[uint64(place)] = place - 1, place + 1
        for node in range(size - 1, 0, -1):
            tree[uint64(node)] = min(tree[uint64(2 * node)], tree[uint64(2 * node + 1)])
        while tree[1] >> 32 != _NONE:
            place, token = tree[1] & _LOW, merged[uint64(tree[1] >> 32)]
            left, gone = int64(before[uint64(place)]), int64(after[uint64(place)])
            right, rank = after[uint64(gone)], _NONE
            symbols[uint64(start + place)], after[uint64(place)] = token, right
            if right < size:
                before[uint64(right)] = place
                rank = _look_up(table, int64(token), symbols[uint64(start + right)])
            if left >= 0:
                _rank(tree, size, left, _look_up(table, int64(symbols[uint64(start + left)]), token))
            _rank(tree, size, gone, int64(_NONE))
            _rank(tree, size, place, rank)
        place = 0
        while place < size:
            symbols[uint64(count)] = symbols[uint64(start + place)]
            count, place = count + 1, after[uint64(place)]
        bounds[word] = count


@njit(cache=True)
def _wordpiece(
    table: Longs, tokens: Ints, continuing: int, unknown: int, longest: int, symbols: Ints, bounds: Ints
) -> None:
    """The longest piece first. A word is unknown as a whole if any part is, or if it is too long."""
    count = stop = 0
    for word in range(1, len(bounds)):
        at, stop = stop, int64(bounds[word])
        first, known = count, stop - at <= longest
        while known and at < stop:
            node, token = int64(0 if count == first else continuing), -1
            for index in range(at, stop):
                node = _look_up(table, node, symbols[index])
                if node == _NONE:
                    break
                if tokens[node] >= 0:
                    token, at = tokens[node], index + 1
            symbols[count], known = token, token >= 0
            count += 1
        if not known:
            symbols[first], count = unknown, first + 1
        bounds[word] = count


def _unigram(
    table: Longs, tokens: Ints, scores: NDArray[np.float64], unknown: int, penalty: float, symbols: Ints, bounds: Ints
) -> None:
    longest = int(np.diff(bounds).max(initial=0)) + 1
    starts, pieces = np.empty((2, longest), np.int32)
    _viterbi(table, tokens, scores, unknown, penalty, symbols, bounds, np.empty(longest), starts, pieces)


@njit(cache=True)
def _viterbi(
    table: Longs,
    tokens: Ints,
    scores: NDArray[np.float64],
    unknown: int,
    unknown_score: float,
    symbols: Ints,
    bounds: Ints,
    best: NDArray[np.float64],
    starts: Ints,
    pieces: Ints,
) -> None:
    """The likeliest pieces. Of paths that score alike, the first found stays. A run of unknown characters is one id."""
    count = stop = 0
    for word in range(1, len(bounds)):
        start, stop = stop, int64(bounds[word])
        size, best[0] = stop - start, 0
        for place in range(1, size + 1):
            starts[place] = -1
        for place in range(size):
            node = int64(0)
            for end in range(place + 1, size + 1):
                node = _look_up(table, node, symbols[start + end - 1])
                token, score = (-1, 0.0) if node == _NONE else (int64(tokens[node]), scores[node])
                if token < 0 and end == place + 1:
                    token, score = unknown, unknown_score
                if token >= 0 and (starts[end] < 0 or best[place] + score > best[end]):
                    best[end], starts[end], pieces[end] = best[place] + score, place, token
                if node == _NONE:
                    break
        at = stop  # The path is read backwards, into the word's own place.
        while size:
            if at == stop or pieces[size] != unknown or symbols[at] != unknown:
                at -= 1
                symbols[at] = pieces[size]
            size = starts[size]
        for index in range(at, stop):
            symbols[count] = symbols[index]
            count += 1
        bounds[word] = count
