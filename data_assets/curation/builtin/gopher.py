"""Gopher's quality rules for English prose (Rae et al. 2021, arXiv 2112.11446, appendix A).

The paper does not say what a word is; `segmentation` does. The ratios are over all tokens, as datatrove has them.
"""

import numba
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from data_assets.curation.characters import (
    ALPHANUMERIC,
    LETTER,
    Bytes,
    Kinds,
    character_at,
    character_before,
    character_tables,
)
from data_assets.curation.drop import Drop
from data_assets.curation.rules import ratio, verdicts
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

_STOP_WORDS = "the be to of and that have with"
_LONGEST_STOP_WORD = 4
_DOT, _ELLIPSIS, _BULLET, _DASH, _HASH = map(ord, ".…•-#")
_ELLIPSIS_END = "…".encode()[-1]


def gopher(
    text: pa.Array,
    *,
    min_words: int = 50,
    max_words: int = 100_000,
    min_mean_word_length: float = 3,
    max_mean_word_length: float = 10,
    max_hashes: float = 0.1,
    max_ellipses: float = 0.1,
    max_bullet_lines: float = 0.9,
    max_ellipsis_lines: float = 0.3,
    min_alphabetic_words: float = 0.8,
    min_stop_words: int = 2,
) -> list[bool | Drop]:
    of_words, of_lines = np.zeros((2, len(text), 5), np.int64)
    stop_words = token_hashes(_STOP_WORDS)
    for rows, own, offsets in text_slices(text):
        _count_words(*tokenize(own, offsets), stop_words, min_stop_words, of_words[rows])
        _count_lines_and_symbols(own, offsets, character_tables().kinds, of_lines[rows])
    tokens, words, word_characters, alphabetic, stop_words_seen = of_words.T
    lines, bullets, trailing, hashes, ellipses = of_lines.T
    return verdicts(
        {
            "few_words": words < min_words,
            "many_words": words > max_words,
            "short_words": ratio(word_characters, words) < min_mean_word_length,
            "long_words": ratio(word_characters, words) > max_mean_word_length,
            "many_hashes": ratio(hashes, tokens) > max_hashes,
            "many_ellipses": ratio(ellipses, tokens) > max_ellipses,
            "bullet_lines": ratio(bullets, lines) > max_bullet_lines,
            "ellipsis_lines": ratio(trailing, lines) > max_ellipsis_lines,
            "few_alphabetic_words": ratio(alphabetic, tokens) < min_alphabetic_words,
            "few_stop_words": stop_words_seen < min_stop_words,
        }
    )


@numba.njit(cache=True)
def _count_words(
    offsets: Offsets,
    hashes: Hashes,
    lengths: NDArray[np.uint32],
    kinds: Kinds,
    stop_words: Hashes,
    enough: int,
    counts: Counts,
) -> None:
    """The search for stop words ends once `enough` different ones are found."""
    for document in range(len(counts)):
        first, stop = offsets[document], offsets[document + 1]
        words = characters = alphabetic = found = seen = 0
        for token in range(np.uint64(first), np.uint64(stop)):
            is_word = kinds[token] & ALPHANUMERIC != 0
            words += is_word
            characters += is_word * np.int64(lengths[token])
            alphabetic += kinds[token] & LETTER != 0
        for token in range(first, stop):
            if found >= enough:
                break
            for index in range(len(stop_words)):
                if (
                    hashes[token] == stop_words[index]
                    and lengths[token] <= _LONGEST_STOP_WORD
                    and not seen >> index & 1
                ):
                    found, seen = found + 1, seen | 1 << index
        for column, count in enumerate((stop - first, words, characters, alphabetic, found)):
            counts[document, column] = count


@numba.njit(cache=True)
def _count_lines_and_symbols(text: Bytes, offsets: Offsets, kinds: Kinds, counts: Counts) -> None:
    for document in range(len(counts)):
        at, stop = offsets[document], offsets[document + 1]
        lines = bullets = trailing = hashes = ellipses = counted = 0
        while at < stop:
            end, after, _ = line_at(text, at, stop, kinds)
            start, end = strip(text, at, end, kinds)
            lines, at = lines + 1, after
            if start < end:
                first, last = character_at(text, start)[0], character_before(text, end)[0]
                bullets += first in (_BULLET, _DASH)
                trailing += last == _ELLIPSIS or (end - start > 2 and last == text[end - 2] == text[end - 3] == _DOT)
        for at in range(offsets[document], stop):
            byte = text[np.uint64(at)]
            if byte == _HASH:
                hashes += 1
            elif byte == _ELLIPSIS_END:
                ellipses += text[at - 1] == 0x80 and text[at - 2] == 0xE2
            elif byte == _DOT and counted <= at < stop - 2 and text[at + 1] == text[at + 2] == _DOT:
                ellipses, counted = ellipses + 1, at + 3
        for column, count in enumerate((lines, bullets, trailing, hashes, ellipses)):
            counts[document, column] = count
