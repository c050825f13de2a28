"""Counting the words that a byte-level BPE tokenizer is trained on.

A word is a match of GPT-2's pattern: a contraction such as `'ll`, a run of letters, digits or other signs with the one
space before it, or a run of white space. That follows from the classes of neighbouring characters, so whole columns
are split at once.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from tokenizers import pre_tokenizers

from data_assets.store import tables
from data_assets.tokenization.encoding import text_slices

PRE_TOKENIZER = pre_tokenizers.ByteLevel(add_prefix_space=False)

_PIECE_BYTES, _WINDOW_BYTES = 2 << 20, 1 << 12
_UNSEEN, _WHITE = 0, 1
_EXAMPLES = {2: "a", 3: "1", 4: "!"}  # The other classes, and a character of each.
_CLASSES = np.full(0x110000, _UNSEEN, np.uint8)  # By code point, filled as they are met.
_CONTRACTIONS = (b"s", b"t", b"m", b"d", b"re", b"ve", b"ll")


def count_words(columns: Iterable[pa.Array]) -> pa.Table:
    """Each distinct `word` and its `count`. Only one column of text is held at a time."""
    counted = [_count(pa.array([], pa.string()))]
    with ThreadPoolExecutor(pa.cpu_count()) as threads:
        for column in columns:
            counted += threads.map(_count, text_slices(_in_pieces(column)))
            if sum(map(len, counted)) > 4 * len(counted[0]) + 1_000_000:
                counted = [_add_up(counted)]
    return _add_up(counted)


def _in_pieces(text: pa.Array) -> pa.Array:
    """The same words, with long documents cut between two. Splitting takes over ten times a text's size."""
    data, offsets = tables.ragged(text)
    cuts = [
        cut
        for row in np.flatnonzero(np.diff(offsets) > _PIECE_BYTES)
        for start in range(offsets[row] + _PIECE_BYTES, offsets[row + 1], _PIECE_BYTES)
        if (cut := _word_end(data[: offsets[row + 1]], start))
    ]
    if not cuts:
        return text
    bounds = np.union1d(offsets, cuts).astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def _word_end(data: NDArray[np.uint8], start: int) -> int | None:
    """A place soon after `start` where the class changes, and which no space or apostrophe reaches across."""
    window = data[start : start + _WINDOW_BYTES]
    characters = np.frombuffer(window.tobytes().decode(errors="ignore").encode("utf-32-le"), "<u4")
    classes = _classes(characters)
    ends = np.flatnonzero((classes[1:] != classes[:-1]) & (classes[:-1] != _WHITE) & (characters[:-1] != ord("'")))
    return start + int(np.flatnonzero(window & 0xC0 != 0x80)[ends[0] + 1]) if len(ends) else None


def _count(text: pa.Array) -> pa.Table:
    words, counts = split_words(text).value_counts().flatten()
    return pa.table({"word": words.cast(pa.large_binary()), "count": counts})


def _add_up(counted: list[pa.Table]) -> pa.Table:
    total = pa.concat_tables(counted).group_by("word", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"word": total["word"], "count": total["count_sum"]})


def split_words(text: pa.Array) -> pa.Array:
    """All documents' words, in order, over the same bytes."""
    data, offsets = tables.ragged(text)
    data = data[offsets[0] : offsets[-1]]
    positions = np.flatnonzero(np.append(data & 0xC0 != 0x80, True))  # Of each character, and of the end.
    characters = np.frombuffer(str(data.data, "utf-8").encode("utf-32-le"), "<u4")
    starts = _word_starts(characters, np.searchsorted(positions, offsets - offsets[0]))
    bounds = positions[np.flatnonzero(starts)].astype(np.int32)
    return pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])


def _word_starts(characters: NDArray[np.uint32], edges: NDArray[np.intp]) -> NDArray[np.bool_]:
    """For each character and for the end, whether a word starts there. `edges` are where documents start and end."""
    classes = _classes(characters)
    at_edge = np.zeros(len(characters) + 1, np.bool_)
    at_edge[edges] = True
    starts = at_edge.copy()
    change = classes[1:] != classes[:-1]
    starts[1:-1] |= change & (characters[:-1] != ord(" "))
    starts[:-2] |= change & (classes[:-1] == _WHITE) & ~at_edge[1:-1]  # A run of white space gives up its last.

    apostrophes = np.flatnonzero(characters == ord("'"))
    apostrophes = apostrophes[starts[apostrophes]]
    for contraction in _CONTRACTIONS:
        found = apostrophes
        for distance, letter in enumerate(contraction, 1):
            found = found[~at_edge[found + distance]]
            found = found[characters[found + distance] == letter]
        starts[found + 1], starts[found + 1 + len(contraction)] = False, True
    return starts


def _classes(characters: NDArray[np.uint32]) -> NDArray[np.uint8]:
    """`tokenizers` is asked for each character's class, because its Unicode tables are not Python's."""
    classes = _CLASSES.take(characters)
    if classes.all():
        return classes
    for code in np.unique(characters[classes == _UNSEEN]).tolist():
        joins = (kind for kind, text in _EXAMPLES.items() if len(PRE_TOKENIZER.pre_tokenize_str(text + chr(code))) == 1)
        _CLASSES[code] = next(joins, _WHITE)
    return _CLASSES.take(characters)
