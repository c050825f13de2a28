"""Encoding with `tokenizers` in bounded memory.

It holds some 200 bytes for each byte of a text, so a long text is encoded in pieces. A cut is made only where the
tokenizer itself ends a word, and only once the text around it has given the same ids cut as whole.
"""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise

import numpy as np
import tokenizers
from numpy.typing import NDArray

Encoded = tuple[NDArray[np.unsignedinteger], NDArray[np.int64]]  # All ids, and how many belong to each text.

_PIECE_CHARACTERS = 1 << 15
_BATCH_PIECES = 64
_CONTEXT_CHARACTERS = 128
_TRIES = 4
_PLACES = (re.compile(r"(?<=\S)\s"), re.compile(r"(?<=\w)\W"))  # The second is for scripts without spaces.


def encode_whole(tokenizer: tokenizers.Tokenizer, texts: Sequence[str]) -> Encoded:
    """Without added special tokens."""
    ids, lengths = array("I"), [0] * len(texts)
    for number, _, encoding in encode_pieces(tokenizer, texts):
        ids.fromlist(encoding.ids)
        lengths[number] += len(encoding)
    return np.frombuffer(ids, np.uint32), np.array(lengths, np.int64)


def encode_pieces(
    tokenizer: tokenizers.Tokenizer, texts: Sequence[str], *, with_offsets: bool = False
) -> Iterator[tuple[int, str, tokenizers.Encoding]]:
    """In order, each piece's text number, the piece, and its encoding without added special tokens."""
    encode = tokenizer.encode_batch if with_offsets else tokenizer.encode_batch_fast
    pieces: Iterator[tuple[int, str]] = enumerate(texts)
    if max(map(len, texts), default=0) > _PIECE_CHARACTERS:
        pieces = ((number, piece) for number, text in pieces for piece in _cut(tokenizer, text))
    while batch := list(islice(pieces, _BATCH_PIECES)):
        numbers, strings = zip(*batch, strict=True)
        yield from zip(numbers, strings, encode(strings, add_special_tokens=False), strict=True)


def cut_blocks(tokenizer: tokenizers.Tokenizer, blocks: Iterable[str]) -> Iterator[str]:
    """One text that comes in large blocks, in pieces of about their size."""
    held: list[str] = []
    for block in blocks:
        if held and (place := _find_cut(tokenizer, block, _CONTEXT_CHARACTERS)):
            yield "".join([*held, block[:place]])
            held, block = [], block[place:]
        held.append(block)
    yield "".join(held)


def _cut(tokenizer: tokenizers.Tokenizer, text: str) -> Iterator[str]:
    start = 0
    for target in range(_PIECE_CHARACTERS, len(text), _PIECE_CHARACTERS):
        if place := _find_cut(tokenizer, text, target):
            yield text[start:place]
            start = place
    yield text[start:]


def _find_cut(tokenizer: tokenizers.Tokenizer, text: str, target: int) -> int | None:
    found = (islice(places.finditer(text, target, target + _PIECE_CHARACTERS), _TRIES) for places in _PLACES)
    for place in (match.start() for matches in found for match in matches):
        before = text[max(0, place - _CONTEXT_CHARACTERS) : place]
        if _separable(tokenizer, before, text[place : place + _CONTEXT_CHARACTERS]):
            return place
    return None


def _separable(tokenizer: tokenizers.Tokenizer, before: str, after: str) -> bool:
    left, right, whole = tokenizer.encode_batch([before, after, before + after], add_special_tokens=False)
    word_ends = {index for index, (word, following) in enumerate(pairwise(whole.word_ids), 1) if word != following}
    return len(left) in word_ends and left.ids + right.ids == whole.ids
