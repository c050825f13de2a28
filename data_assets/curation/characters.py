"""What kind each character is, as tables that compiled loops over UTF-8 bytes look up."""

from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

LETTER, DIGIT, MARK, SPACE, LINE_BREAK, PICTURE, UNSPACED, UPPER, EDGE, JOINER = (1 << bit for bit in range(10))
ALPHANUMERIC = LETTER | DIGIT

_PATTERNS = {
    LETTER: r"\pL",
    DIGIT: r"\pN",
    MARK: r"\pM",
    SPACE: r"[\pZ\t-\r\x1c-\x1f\x{85}]",
    LINE_BREAK: r"[\n-\r\x1c-\x1e\x{85}\x{2028}\x{2029}]",
    PICTURE: r"\p{So}",  # Emoji and the like.
    UNSPACED: r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}]",
    UPPER: r"\p{Lu}",
    # Punctuation that stands before or after a word, and that stands between two.
    EDGE: r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}\p{Sc}\p{So},:;!?¿¡<>_#*&'"`´…—–。？！，、；：·]""",
    JOINER: r"[-–—~:<>=/,]",
}
_IDEOGRAPHS = 0x20000  # The two planes from here hold nothing else.
_LAST = 0x3FFFF  # No letter lies above this unassigned code, so it stands for all that does.

Bytes = NDArray[np.uint8]


class Tables(NamedTuple):
    kinds: NDArray[np.uint16]
    lowercase: NDArray[np.uint32]


@cache
def character_tables() -> Tables:
    codes = np.arange(_LAST + 1, dtype="<u4")
    codes[0xD800:0xE000] = _LAST  # Surrogates have no UTF-8.
    every = codes.tobytes().decode("utf-32-le")
    kinds = np.zeros(len(codes), np.uint16)
    kinds[_IDEOGRAPHS:_LAST] = LETTER | UNSPACED
    characters = pa.array(list(every[:_IDEOGRAPHS]))
    for kind, pattern in _PATTERNS.items():
        kinds[np.flatnonzero(pc.match_substring_regex(characters, pattern))] |= kind
    lowered = pc.utf8_lower(pa.array([every]))[0].as_py()  # Unlike `str.lower`, it gives one code for each code.
    return Tables(kinds, np.frombuffer(lowered.encode("utf-32-le"), "<u4"))


@numba.njit(cache=True)
def character_at(text: Bytes, at: int) -> tuple[int, int]:
    """The character's index in the tables, and where the next one starts. The text is valid UTF-8."""
    code = int(text[np.uint64(at)]) & 0xFF
    if code < 0x80:
        return code, at + 1
    width = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    code &= 0x7F >> width
    for following in range(at + 1, at + width):
        code = code << 6 | int(text[following]) & 0x3F
    return (code if code < _LAST else _LAST), at + width
