"""Gopher's quality rules for English prose (Rae et al. 2021, arXiv 2112.11446, appendix A).

The paper does not say what a word is. Here text is cut into tokens as an English word tokenizer cuts it: at spaces,
with punctuation split from either end and from between two words. A word is a token with a letter or a digit.
The ratios are over all tokens, as datatrove has them.
"""

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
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
    character_at,
    character_tables,
)
from data_assets.store.tables import ragged

_STOP_WORDS = tuple(int.from_bytes(word) for word in b"the be to of and that have with".split())
_LONGEST_STOP_WORD = 4
_TOKENS, _WORDS, _WORD_CHARACTERS, _ALPHABETIC, _STOP_WORDS_SEEN, _LINES, _BULLETS, _TRAILING = range(8)
_DOT, _ELLIPSIS, _BULLET, _DASH, _EQUALS, _RETURN, _NEWLINE = map(ord, ".…•-=\r\n")

Codes = NDArray[np.int32]
Kinds = NDArray[np.uint16]
Counts = NDArray[np.int64]


def broken_rules(texts: pa.Array) -> dict[str, NDArray[np.bool_]]:
    text, offsets = ragged(texts)
    counts = np.zeros((len(texts), 8), np.int64)
    _count(text, offsets, character_tables().kinds, np.empty(np.diff(offsets).max(initial=0), np.int32), counts)
    tokens, words, word_characters, alphabetic, stop_words_seen, lines, bullets, trailing = counts.T
    hashes, dots, ellipses = (pc.count_substring(texts, symbol).to_numpy() for symbol in ("#", "...", "…"))
    return {
        "few_words": words < 50,
        "many_words": words > 100_000,
        "short_words": word_characters < 3 * words,
        "long_words": word_characters > 10 * words,
        "many_hashes": hashes > tokens / 10,
        "many_ellipses": dots + ellipses > tokens / 10,
        "bullet_lines": bullets > lines * 9 / 10,
        "ellipsis_lines": trailing > lines * 3 / 10,
        "few_alphabetic_words": alphabetic < tokens * 8 / 10,
        "few_stop_words": np.bitwise_count(stop_words_seen) < 2,
    }


@numba.njit(cache=True)
def _count(text: Bytes, offsets: NDArray[np.int32], kinds: Kinds, codes: Codes, counts: Counts) -> None:
    """`codes` is room for one stretch of characters between spaces."""
    for document in range(len(counts)):
        at, stop, own = int(offsets[document]), offsets[document + 1], counts[document]
        code = length = 0
        filled = started = trailing = False  # Of the line: it has a character; a visible one; it ends in an ellipsis.
        while at < stop:
            previous = code
            code, at = character_at(text, at)
            kind = kinds[np.uint64(code)]
            if not kind & SPACE:
                codes[length], length = code, length + 1
            if length and (kind & SPACE or at == stop):
                own[_BULLETS] += not started and (codes[0] == _BULLET or codes[0] == _DASH)
                last = codes[length - 1]
                trailing = last == _ELLIPSIS or (length > 2 and last == codes[length - 2] == codes[length - 3] == _DOT)
                _count_stretch(codes, length, kinds, own)
                started, length = True, 0
            filled = filled or previous != _RETURN or code != _NEWLINE
            if filled and (kind & LINE_BREAK or at == stop):
                own[_LINES] += 1
                own[_TRAILING] += trailing
                filled = started = trailing = False


@numba.njit(cache=True)
def _count_stretch(codes: Codes, stop: int, kinds: Kinds, counts: Counts) -> None:
    start = 0
    while start < stop:  # Take punctuation from both ends. A row of dots is one token.
        first, last = codes[start], codes[stop - 1]
        if kinds[first] & EDGE or first == _EQUALS:
            start += 1
        elif kinds[last] & EDGE:
            stop -= 1
        elif last == _DOT:
            while start < stop and codes[stop - 1] == _DOT:
                stop -= 1
        else:
            break
        counts[_TOKENS] += 1

    seen = spelling = 0
    for at in range(start, stop + 1):
        if at < stop:
            between = start < at < stop - 1 and kinds[codes[at - 1]] & ALPHANUMERIC != 0
            following = LETTER if kinds[codes[at]] & JOINER else UPPER if codes[at] == _DOT else 0
            if not (between and kinds[codes[at + 1]] & following):
                seen, spelling = seen | kinds[codes[at]], spelling << 8 | min(codes[at], 0xFF)
                continue
        counts[_TOKENS] += int(start < at) + int(at < stop)
        if seen & ALPHANUMERIC:
            counts[_WORDS] += 1
            counts[_WORD_CHARACTERS] += at - start
            counts[_ALPHABETIC] += seen & LETTER != 0
        for index in range(len(_STOP_WORDS) if at - start <= _LONGEST_STOP_WORD else 0):
            counts[_STOP_WORDS_SEEN] |= int(spelling == _STOP_WORDS[index]) << index
        start, seen, spelling = at + 1, 0, 0
