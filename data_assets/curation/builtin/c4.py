"""The step `c4`."""

from functools import cache

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.characters import (
    ALPHANUMERIC,
    DECIMAL,
    LETTER,
    SPACE,
    TERMINAL,
    Bytes,
    Kinds,
    character_at,
    character_tables,
)
from data_assets.curation.drop import Drop
from data_assets.curation.segmentation import (
    Counts,
    Hashes,
    Offsets,
    line_at,
    strip,
    text_slices,
    token_hashes,
    tokenize,
)

_LOREM_IPSUM, _JAVASCRIPT, _CURLY_BRACKET, _POLICY = 1, 2, 4, 8
_POLICIES = b"terms of use", b"privacy policy", b"cookie policy", b"uses cookies", b"use of cookies", b"use cookies"
_PHRASES = {b"lorem ipsum": _LOREM_IPSUM, b"javascript": _JAVASCRIPT, b"{": _CURLY_BRACKET} | dict.fromkeys(
    _POLICIES, _POLICY
)
_DROPS = {_LOREM_IPSUM: Drop("lorem_ipsum"), _CURLY_BRACKET: Drop("curly_bracket")}
_CITATIONS = np.frombuffer(b"edit]citation needed]", np.uint8)  # Each follows a `[`.
_IS_FINAL = np.array([byte in b".?!\"'" for byte in range(256)])
_DOT, _OPEN, _CLOSE, _NEWLINE = b".[]\n"
_ABBREVIATIONS = """
    Mr Mrs Ms Dr Prof St Mt Jr Gen Gov Rep Rev Sen Inc Ltd Co Corp Bros vs e.g i.e a.m p.m
    Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec
"""


def c4(
    text: pa.Array,
    *,
    final_punctuation: bool = True,
    min_line_words: int = 3,
    max_word_length: int = 1000,
    min_sentences: int = 5,
) -> list[str | Drop]:
    """C4's cleaning of lines and pages (Raffel et al. 2020, arXiv 1910.10683), without its list of bad words.

    FineWeb uses it with `final_punctuation=False`.
    """
    results: list[str | Drop] = []
    sentences, kinds = np.zeros(len(text), np.int64), character_tables().kinds
    for rows, own, offsets in text_slices(text):
        out, found = np.empty(len(own) + len(offsets), np.uint8), np.zeros((len(offsets) - 1, 4), np.int64)
        _clean(own, offsets, kinds, *_automaton(), final_punctuation, min_line_words, max_word_length, out, found)
        sentences[rows] = found[:, 3]
        for flaw, start, stop, _ in found.tolist():
            results.append(_DROPS[flaw] if flaw else str(out.data[start:stop], "utf-8").strip())

    # A line is at least one sentence, so only a text of few lines needs a closer look.
    short = {row: kept for row in np.flatnonzero(sentences < min_sentences) if isinstance(kept := results[row], str)}
    rows_of_lines = np.repeat(list(short), [kept.count("\n") + 1 for kept in short.values()]).astype(np.int64)
    lines = pa.array([line for kept in short.values() for line in kept.split("\n")], pa.large_string())
    np.add.at(sentences, rows_of_lines, _sentence_breaks(lines))
    for row in short:
        if sentences[row] < min_sentences:
            results[row] = Drop("few_sentences")
    return results


def _sentence_breaks(lines: pa.Array) -> Counts:
    """How often in each line a word follows a mark that ends a sentence, with only punctuation between."""
    breaks = np.zeros(len(lines), np.int64)
    dot, abbreviations = token_hashes(".")[0], token_hashes(_ABBREVIATIONS)
    for rows, text, offsets in text_slices(lines):
        _count_breaks(*tokenize(text, offsets), dot, abbreviations, breaks[rows])
    return breaks


@numba.njit(cache=True)
def _count_breaks(
    offsets: Offsets,
    hashes: Hashes,
    lengths: NDArray[np.uint32],
    kinds: Kinds,
    dot: np.uint64,
    abbreviations: Hashes,
    breaks: Counts,
) -> None:
    for line in range(len(breaks)):
        ended = False
        for at in range(offsets[line], offsets[line + 1]):
            if kinds[at] & ALPHANUMERIC:
                breaks[line] += ended
                ended = False
            elif kinds[at] & TERMINAL and lengths[at] == 1:
                shortened = False
                if hashes[at] == dot and at > offsets[line]:
                    shortened = lengths[at - 1] == 1 and kinds[at - 1] & LETTER != 0
                    for abbreviation in abbreviations:
                        shortened |= hashes[at - 1] == abbreviation
                ended |= not shortened


@cache
def _automaton() -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Aho-Corasick's, for the phrases in either case: the state after each state and byte, and what each has found."""
    prefixes = sorted({phrase[:size] for phrase in _PHRASES for size in range(len(phrase) + 1)})
    states = {prefix: state for state, prefix in enumerate(prefixes)}
    moves = np.zeros((len(states), 256), np.uint8)
    for prefix, state in states.items():
        for byte in set(b"".join(_PHRASES)):
            read = prefix + bytes([byte])
            longest = next(read[at:] for at in range(len(read) + 1) if read[at:] in states)
            moves[state, byte] = moves[state, read.upper()[-1]] = states[longest]
    return moves.ravel(), np.array([_PHRASES.get(prefix, 0) for prefix in prefixes], np.uint8)


@numba.njit(cache=True)
def _clean(
    text: Bytes,
    offsets: Offsets,
    kinds: Kinds,
    moves: NDArray[np.uint8],
    phrases: NDArray[np.uint8],
    final_punctuation: bool,
    min_words: int,
    max_length: int,
    out: Bytes,
    results: Counts,
) -> None:
    """A result is the phrase that drops the text, where its new text starts and stops in `out`, and its lines."""
    written = 0
    for document in range(len(results)):
        at, stop, first = offsets[document], offsets[document + 1], written
        flaw = lines = 0
        while at < stop and not flaw:
            end, after, length = line_at(text, at, stop, kinds)
            start, end = strip(text, at, end, kinds)
            at = after

            words = longest = size = 0
            place = start
            while place < end and (words < min_words or length > max_length):
                code, place = character_at(text, place)
                size = (size + 1) * (kinds[np.uint64(code)] & SPACE == 0)
                words, longest = words + (size == 1), max(longest, size)
            if words < min_words or longest > max_length:
                continue

            filled, state, found = written, np.uint64(0), 0
            while start < end:
                byte = text[np.uint64(start)]
                start += 1
                cited = _citation_end(text, start, end, kinds) if byte == _OPEN else 0
                if cited:
                    start = cited
                    continue
                out[np.uint64(filled)], filled = byte, filled + 1
                state = np.uint64(moves[state << np.uint64(8) | np.uint64(byte)])
                found |= phrases[state]

            if final_punctuation:
                if filled == written or not _IS_FINAL[out[filled - 1]]:
                    continue
                if filled - written > 2 and out[filled - 1] == out[filled - 2] == out[filled - 3] == _DOT:
                    continue
            if found & _LOREM_IPSUM:
                flaw = _LOREM_IPSUM
            elif found & _CURLY_BRACKET and not found & _JAVASCRIPT:
                flaw = _CURLY_BRACKET
            elif not found:
                out[filled], written, lines = _NEWLINE, filled + 1, lines + 1
        for column, value in enumerate((flaw, first, written, lines)):
            results[document, column] = value


@numba.njit(cache=True)
def _citation_end(text: Bytes, start: int, stop: int, kinds: Kinds) -> int:
    """Where the citation ends whose `[` is just before `start`, or 0 if it opens none."""
    at = start
    while at < stop:
        code, at = character_at(text, at)
        if code == _CLOSE:
            return at
        if not kinds[code] & DECIMAL:
            break
    at, equal = start, True
    for byte in _CITATIONS:
        equal, at = equal and at < stop and text[at] == byte, at + 1
        if byte == _CLOSE:
            if equal:
                return at
            at, equal = start, True
    return 0
