"""Learning BPE merges from counted words: those of `tokenizers`' trainer, ties included, with 64-bit counts.

The distinct words lie end to end, a cell for each byte, and a token is known by the cell where it starts. Each pair
lists the cells where it occurs, so a merge visits only those, however long their words are. All the pairs with a new
token are born in the merge that makes it, and their counts only fall after that. So no hash table is needed, rare pairs
are forgotten at once, and a count in the queue is corrected only when it comes to the top.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numba import njit
from numpy.typing import NDArray

from data_assets.errors import UserError

MAX_TOKEN_BYTES = 65_536  # Without a limit, a long run of one character gives tokens of megabytes.

# A cell's token is 0 between words, and negated in all but a token's first cell, of which the last is kept up to date.
_CELL = np.dtype([("token", "i4"), ("word", "i4"), ("pair", "i4")])
# `tokens` is left << 32 | right, and its cells are `places[start:stop]`. Pair 0 stands for all that are forgotten.
_PAIR = np.dtype([("count", "i8"), ("queued", "i8"), ("tokens", "i8"), ("start", "i8"), ("stop", "i8")])
_TALLY = np.dtype([("count", "i8"), ("cells", "i8"), ("tokens", "i8"), ("pair", "i8")])

Records = NDArray[Any]
Ints = NDArray[np.int32]


def learn_merges(
    words: pa.Table, alphabet: Sequence[str], most: int, min_frequency: int, reserved: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Up to `most` merges, in order. `alphabet` spells each byte, and no merge spells a `reserved` string."""
    tokens = ["", *sorted(alphabet)]
    cells, weights = _lay_out(words["word"].combine_chunks(), [*map(tokens.index, alphabet)]), words["count"].to_numpy()
    weights = weights.copy()  # A read-only array would be another signature to compile.
    sizes = np.ones(len(tokens) + most, np.int32)
    tallies = np.zeros(max(2 * len(sizes), len(tokens) ** 2), _TALLY)
    pairs, queue = np.zeros(1, _PAIR), np.zeros(1, np.int32)
    places = np.empty(3 * len(cells), np.int32)  # Each merge of two cells adds at most two.
    changed = np.arange(len(cells), dtype=np.int32)
    newest, changes, paired, queued = 0, len(cells) - 1, 1, 0

    while len(tokens) < len(sizes):
        if (needed := paired + min(changes, len(tallies))) > len(pairs):
            pairs.resize(needed * 5 // 4, refcheck=False)
            queue.resize(len(pairs), refcheck=False)
        known = paired
        paired = _list_pairs(
            cells, weights, sizes, changed[:changes], newest, min_frequency, tallies, pairs, paired, places
        )
        best, queued = _take_best(queue, queued, pairs, known, paired, min_frequency)
        if not best:
            return
        changes = 0
        left, right = divmod(int(pairs[best]["tokens"]), 1 << 32)
        if len(token := tokens[left] + tokens[right]) <= MAX_TOKEN_BYTES and token not in reserved:
            newest, sizes[len(tokens)] = len(tokens), len(token)
            tokens.append(token)
            changes = _merge(cells, weights, sizes, pairs, places, best, newest, changed)
            yield tokens[left], tokens[right]


def _lay_out(words: pa.LargeBinaryArray, token_of_byte: list[int]) -> Records:
    offsets = np.frombuffer(words.buffers()[1], np.int64)[: len(words) + 1]
    if (size := offsets[-1] + len(offsets)) >= 2**31:
        raise UserError("the sample's distinct words come to over 2 GB. Lower sample_mb.")
    data = np.frombuffer(words.buffers()[2] or b"", np.uint8)[: offsets[-1]]
    cells = np.zeros(size, _CELL)
    cells["token"] = np.insert(np.array(token_of_byte, np.int16)[data], offsets, 0)
    cells["word"][1:] = np.arange(len(words), dtype=np.int32).repeat(np.diff(offsets) + 1)
    return cells


@njit(cache=True)
def _list_pairs(
    cells: Records,
    weights: NDArray[np.int64],
    sizes: Ints,
    changed: Ints,
    newest: int,
    least: int,
    tallies: Records,
    pairs: Records,
    paired: int,
    places: Ints,
) -> int:
    """Count and list the pairs that start at the `changed` cells. Returns how many pairs there now are."""
    for place in changed:
        cell = cells[place]
        left, right = cell.token, cells[place + sizes[cell.token]].token
        cell.pair = 0
        if left and right:
            # At first both are single bytes; later one of them is the newest token.
            cell.pair = 257 * left + right if not newest else 2 * left if right == newest else 2 * right + 1
            tally = tallies[cell.pair]
            tally.count += weights[cell.word]
            tally.cells += 1
            tally.tokens = left << 32 | right
    free = pairs[paired - 1].stop
    for place in changed:
        tally = tallies[cells[place].pair]
        if tally.cells:
            tally.pair = 0
            if tally.count >= least:
                tally.pair, pair = paired, pairs[paired]
                pair.count = pair.queued = tally.count
                pair.tokens = tally.tokens
                pair.start = pair.stop = free
                paired, free = paired + 1, free + tally.cells
            tally.count = tally.cells = 0
        cells[place].pair = tally.pair
        if tally.pair:
            places[pairs[tally.pair].stop] = place
            pairs[tally.pair].stop += 1
    return paired


@njit(cache=True)
def _merge(
    cells: Records,
    weights: NDArray[np.int64],
    sizes: Ints,
    pairs: Records,
    places: Ints,
    best: int,
    token: int,
    changed: Ints,
) -> int:
    """Put `token` wherever the pair still occurs, left to right. Returns how many cells it listed as `changed`."""
    changes = 0
    for index in range(pairs[best].start, pairs[best].stop):
        place = places[index]
        cell = cells[place]
        if cell.pair != best:
            continue
        second = cells[place + sizes[cell.token]]
        pairs[second.pair].count -= weights[cell.word]
        cell.pair = second.pair = 0
        cell.token = token
        second.token = cells[place + sizes[token] - 1].token = -token
        before = abs(cells[place - 1].token)
        if before and before != token:
            changed[changes] = place - sizes[before]
            pairs[cells[changed[changes]].pair].count -= weights[cell.word]
            changes += 1
        changed[changes] = place
        changes += 1
    return changes


@njit(cache=True)
def _take_best(queue: Ints, size: int, pairs: Records, known: int, paired: int, least: int) -> tuple[int, int]:
    """Add the new pairs to the queue, a binary heap. Returns the commonest pair, or 0, and the queue's size."""
    for new in range(known, paired):
        hole, size = size, size + 1
        while hole and _precedes(pairs[new], pairs[queue[(hole - 1) >> 1]]):
            queue[hole], hole = queue[(hole - 1) >> 1], (hole - 1) >> 1
        queue[hole] = new
    while size:
        top = sinking = queue[0]
        current = pairs[top].queued == pairs[top].count
        pairs[top].queued = pairs[top].count
        if current or pairs[top].count < least:
            size -= 1
            sinking = queue[size]
        hole = 0
        while 2 * hole + 1 < size:
            child = 2 * hole + 1
            if child + 1 < size and _precedes(pairs[queue[child + 1]], pairs[queue[child]]):
                child += 1
            if _precedes(pairs[sinking], pairs[queue[child]]):
                break
            queue[hole], hole = queue[child], child
        queue[hole] = sinking
        if current:
            return top, size
    return 0, 0


@njit(cache=True)
def _precedes(one: Any, other: Any) -> Any:
    return one.tokens < other.tokens if one.queued == other.queued else one.queued > other.queued
