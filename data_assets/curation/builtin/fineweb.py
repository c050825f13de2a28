"""The step `fineweb`."""

import numba
import numpy as np
import pyarrow as pa

from data_assets.curation.characters import TERMINAL, Bytes, Kinds, character_before, character_tables
from data_assets.curation.drop import Drop
from data_assets.curation.repeats import count_repeats, hash_span
from data_assets.curation.rules import ratio, verdicts
from data_assets.curation.segmentation import Counts, Hashes, Offsets, line_at, strip, text_slices, tokenize


def fineweb(
    text: pa.Array,
    *,
    min_punctuated_lines: float = 0.12,
    max_short_lines: float = 0.67,
    short_line_length: int = 30,
    max_duplicate_line_characters: float = 0.01,
    max_line_breaks: float = 0.3,
) -> list[bool | Drop]:
    """FineWeb's own rules against lists and boilerplate (Penedo et al. 2024, arXiv 2406.17557)."""
    counts = np.zeros((len(text), 6), np.int64)
    repeated = np.zeros(len(text), np.int64)
    for rows, own, offsets in text_slices(text):
        room = len(own) // 2 + len(offsets)
        firsts, hashes, lengths = np.zeros_like(offsets), np.empty(room, np.uint64), np.empty(room, np.int64)
        _count(own, offsets, character_tables().kinds, short_line_length, firsts, hashes, lengths, counts[rows])
        repeated[rows] = count_repeats(hashes[: firsts[-1]], lengths, firsts)[1]
    lines, punctuated, short, characters, breaks, tokens = counts.T
    unsure = np.flatnonzero(breaks / np.maximum(tokens, 1) > max_line_breaks)  # For the rest the lower bound is enough.
    for rows, own, offsets in text_slices(text.take(unsure)):
        tokens[unsure[rows]] = np.diff(tokenize(own, offsets).offsets)
    return verdicts(
        {
            "empty": lines == 0,
            "few_punctuated_lines": ratio(punctuated, lines) < min_punctuated_lines,
            "short_lines": ratio(short, lines) > max_short_lines,
            "duplicate_line_characters": ratio(repeated, characters) > max_duplicate_line_characters,
            "many_line_breaks": ratio(breaks, tokens) > max_line_breaks,
        }
    )


@numba.njit(cache=True)
def _count(
    text: Bytes,
    offsets: Offsets,
    kinds: Kinds,
    short_length: int,
    firsts: Offsets,
    hashes: Hashes,
    lengths: Counts,
    counts: Counts,
) -> None:
    """`firsts`, `hashes` and `lengths` get the lines that are not blank. The count of tokens is a lower bound."""
    for document in range(len(counts)):
        at, stop, first = offsets[document], offsets[document + 1], firsts[document]
        lines = punctuated = short = characters = breaks = tokens = 0
        own = text[at:stop]
        for index in range(len(own) - 1):
            tokens += (own[index] == 0x20) & (own[index + 1] > 0x20) & (own[index + 1] < 0x80)
        while at < stop:
            end, after, length = line_at(text, at, stop, kinds)
            characters, breaks = characters + length, breaks + (after > end)
            if strip(text, at, end, kinds)[0] < end:
                hashes[first + lines], lengths[first + lines] = hash_span(text, at, end), length
                lines += 1
                punctuated += kinds[character_before(text, end)[0]] & TERMINAL != 0
                short += length <= short_length
            at = after
        firsts[document + 1] = first + lines
        for column, count in enumerate((lines, punctuated, short, characters, breaks, tokens)):
            counts[document, column] = count
