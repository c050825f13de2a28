"""The step `gopher_repetition`.

An n-gram can repeat only where both of its (n-1)-grams do. So each n looks only at what the last one left, and in
ordinary prose all nine together cost little more than the first.
"""

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.characters import Bytes, Kinds, character_tables
from data_assets.curation.drop import Drop
from data_assets.curation.repeats import Indices, combine, count_repeats, first_equals, hash_span
from data_assets.curation.rules import ratio, verdicts
from data_assets.curation.segmentation import Counts, Hashes, Offsets, Tokens, line_at, strip, text_slices, tokenize

_LONGEST_TOP, _LONGEST = 4, 10  # Up to 4-grams only the commonest counts; above, all that repeat do.


def gopher_repetition(
    text: pa.Array,
    *,
    max_duplicate_paragraphs: float = 0.3,
    max_duplicate_paragraph_characters: float = 0.2,
    max_duplicate_lines: float = 0.3,
    max_duplicate_line_characters: float = 0.2,
    max_top_2gram: float = 0.2,
    max_top_3gram: float = 0.18,
    max_top_4gram: float = 0.16,
    max_duplicate_5grams: float = 0.15,
    max_duplicate_6grams: float = 0.14,
    max_duplicate_7grams: float = 0.13,
    max_duplicate_8grams: float = 0.12,
    max_duplicate_9grams: float = 0.11,
    max_duplicate_10grams: float = 0.1,
) -> list[bool | Drop]:
    """Gopher's rules against repeated lines, paragraphs and n-grams (Rae et al. 2021, arXiv 2112.11446, table A1)."""
    of_lines, of_ngrams = np.zeros((7, len(text)), np.int64), np.zeros((_LONGEST + 1, len(text)), np.int64)
    for rows, own, offsets in text_slices(text):
        of_lines[:, rows] = _repeated_lines(own, offsets)
        of_ngrams[:, rows] = _repeated_ngrams(tokenize(own, offsets))
    characters, lines, line_repeats, in_lines, paragraphs, paragraph_repeats, in_paragraphs = of_lines
    ngrams = ratio(of_ngrams, characters)
    return verdicts(
        {
            "empty": characters == 0,
            "duplicate_paragraphs": ratio(paragraph_repeats, paragraphs) > max_duplicate_paragraphs,
            "duplicate_paragraph_characters": ratio(in_paragraphs, characters) > max_duplicate_paragraph_characters,
            "duplicate_lines": ratio(line_repeats, lines) > max_duplicate_lines,
            "duplicate_line_characters": ratio(in_lines, characters) > max_duplicate_line_characters,
            "top_2gram": ngrams[2] > max_top_2gram,
            "top_3gram": ngrams[3] > max_top_3gram,
            "top_4gram": ngrams[4] > max_top_4gram,
            "duplicate_5grams": ngrams[5] > max_duplicate_5grams,
            "duplicate_6grams": ngrams[6] > max_duplicate_6grams,
            "duplicate_7grams": ngrams[7] > max_duplicate_7grams,
            "duplicate_8grams": ngrams[8] > max_duplicate_8grams,
            "duplicate_9grams": ngrams[9] > max_duplicate_9grams,
            "duplicate_10grams": ngrams[10] > max_duplicate_10grams,
        }
    )


def _repeated_lines(text: Bytes, offsets: Offsets) -> list[Counts]:
    """Each text's characters; then, for lines and for paragraphs, their number, repeats and repeated characters."""
    room = len(text) // 2 + 3 * len(offsets)
    hashes, lengths = np.empty((2, room), np.uint64), np.empty((2, room), np.int64)
    firsts, characters = np.zeros((2, len(offsets)), np.int64), np.zeros(len(offsets) - 1, np.int64)
    _hash_lines(text, offsets, character_tables().kinds, firsts, hashes, lengths, characters)
    counts = [characters]
    for own_hashes, own_lengths, own in zip(hashes, lengths, firsts, strict=True):
        counts += [np.diff(own), *count_repeats(own_hashes[: own[-1]], own_lengths, own)]
    return counts


@numba.njit(cache=True)
def _hash_lines(
    text: Bytes, offsets: Offsets, kinds: Kinds, firsts: Offsets, hashes: Hashes, lengths: Counts, characters: Counts
) -> None:
    """Row 0 of `firsts`, `hashes` and `lengths` gets the lines, and row 1 the paragraphs of the stripped text."""
    lines = paragraphs = 0
    for document in range(len(characters)):
        start, stop = offsets[document], offsets[document + 1]
        visible_start, visible_stop = strip(text, start, stop, kinds)
        at, in_paragraph = start, False
        while True:
            end, after, length = line_at(text, at, stop, kinds)
            characters[document] += length + (after > end)
            if length or at in (start, stop):  # As in datatrove, an empty line counts at either end.
                hashes[0, lines], lengths[0, lines] = hash_span(text, at, end), length
                lines += 1
            low, high = max(at, visible_start), min(end, visible_stop)
            if low < high:
                hashed = hashes[0, lines - 1]
                if high - low < end - at:
                    hashed, length = hash_span(text, low, high), length - _characters(text, at, low)
                    length -= _characters(text, high, end)
                if in_paragraph:
                    paragraphs -= 1
                    hashed, length = combine(hashes[1, paragraphs], hashed), lengths[1, paragraphs] + 1 + length
                hashes[1, paragraphs], lengths[1, paragraphs] = hashed, length
                paragraphs += 1
            if after == end:
                break
            at, in_paragraph = after, low < high
        firsts[0, document + 1], firsts[1, document + 1] = lines, paragraphs


@numba.njit(cache=True)
def _characters(text: Bytes, start: int, stop: int) -> int:
    count = 0
    for at in range(start, stop):
        count += text[at] & 0xC0 != 0x80
    return count


def _repeated_ngrams(tokens: Tokens) -> Counts:
    """Row n has the characters that count against each text for that n. The tokens' hashes are overwritten."""
    found = np.zeros((_LONGEST + 1, len(tokens.offsets) - 1), np.int64)
    before = np.zeros(len(tokens.lengths) + 1, np.uint32)  # The characters of all the tokens before each.
    np.cumsum(tokens.lengths, out=before[1:])
    hashes, offsets, places = tokens.hashes, tokens.offsets.copy(), np.arange(len(tokens.hashes), dtype=np.uint32)
    firsts, tallies = np.zeros(len(hashes), np.uint32), np.full(len(hashes), 2, np.uint32)  # Every token goes on.
    for n in range(2, _LONGEST + 1):
        _lengthen(offsets, hashes, places, firsts, tallies)
        firsts, tallies = first_equals(hashes[: offsets[-1]], offsets), np.zeros(offsets[-1], np.uint32)
        _measure(n, tokens.offsets, before, offsets, places, firsts, tallies, found[n])
    return found


@numba.njit(cache=True)
def _lengthen(offsets: Offsets, hashes: Hashes, places: Indices, firsts: Indices, tallies: Indices) -> None:
    """Replace the n-grams, in place, by the (n+1)-grams that two repeated ones make."""
    one = np.uint64(1)
    count = start = np.uint64(0)
    for document in range(len(offsets) - 1):
        stop = np.uint64(offsets[document + 1])
        for index in range(start + one, stop):
            last = index - one
            joins = (places[last] + one == places[index]) & (tallies[firsts[last]] > 1) & (tallies[firsts[index]] > 1)
            hashes[count], places[count] = combine(hashes[last], hashes[index]), places[last]
            count += np.uint64(joins)
        start, offsets[document + 1] = stop, count


@numba.njit(cache=True)
def _measure(
    n: int,
    token_offsets: Offsets,
    before: NDArray[np.uint32],
    offsets: Offsets,
    places: Indices,
    firsts: Indices,
    tallies: Indices,
    found: Counts,
) -> None:
    """`tallies` gets how often each n-gram occurs, at the index of its first occurrence."""
    for document in range(len(found)):
        start, stop = np.uint64(offsets[document]), np.uint64(offsets[document + 1])
        if n > _LONGEST_TOP:  # Read on to an n-gram that was read before, count it, and go on from its end.
            resume = 0
            for index in range(start, stop):
                place = int(places[index])
                if place >= resume:
                    if tallies[firsts[index]]:
                        found[document] += np.int64(before[place + n] - before[place])
                        resume = place + n
                    tallies[firsts[index]] = 1
            for index in range(start, stop):
                tallies[index] = 0
        for index in range(start, stop):
            tallies[firsts[index]] += 1
        if n <= _LONGEST_TOP and token_offsets[document + 1] - token_offsets[document] >= n:
            most, place = 1, token_offsets[document]  # Of equally common ones, the first.
            for index in range(start, stop):
                if tallies[index] > most:
                    most, place = int(tallies[index]), int(places[index])
            found[document] = most * (np.int64(before[place + n] - before[place]) + n - 1)
