"""What kind each character is, as tables that compiled loops over UTF-8 bytes look up."""

import re
from functools import cache
from typing import NamedTuple

import numba
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

LETTER, DIGIT, MARK, SPACE, LINE_BREAK, PICTURE, UNSPACED, UPPER, EDGE, JOINER = (1 << bit for bit in range(10))
DECIMAL, TERMINAL = 1 << 10, 1 << 11
ALPHANUMERIC = LETTER | DIGIT

# Unicode's property Sentence_Terminal, which Arrow's regular expressions lack.
_SENTENCE_TERMINALS = """
21 2E 3F 589 61D-61F 6D4 700-702 7F9 837 839 83D-83E 964-965 104A-104B 1362 1367-1368 166E 1735-1736 17D4-17D5 1803 1809
1944-1945 1AA8-1AAB 1B4E-1B4F 1B5A-1B5B 1B5E-1B5F 1B7D-1B7F 1C3B-1C3C 1C7E-1C7F 2024 203C-203D 2047-2049 2CF9-2CFB 2E2E
2E3C 2E53-2E54 2E60-2E61 3002 A4FF A60E-A60F A6F3 A6F7 A876-A877 A8CE-A8CF A92F A9C8-A9C9 AA5D-AA5F AAF0-AAF1 ABEB FE12
FE15-FE16 FE52 FE56-FE57 FF01 FF0E FF1F FF61 10A56-10A57 10F55-10F59 10F86-10F89 11047-11048 110BE-110C1 11141-11143
111C5-111C6 111CD 111DE-111DF 11238-11239 1123B-1123C 112A9 113D4-113D5 1144B-1144C 115C2-115C3 115C9-115D7 11641-11642
1173C-1173E 11944 11946 11A42-11A43 11A9B-11A9C 11C41-11C42 11EF7-11EF8 11F43-11F44 16A6E-16A6F 16AF5 16B37-16B38 16B44
16D6E-16D6F 16E98 1BC9F 1DA88
"""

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
    DECIMAL: r"\p{Nd}",
    TERMINAL: "[" + re.sub(r"(\w+)\s*", r"\\x{\1}", _SENTENCE_TERMINALS.strip()) + "]",
}
_IDEOGRAPHS = 0x20000  # The two planes from here hold nothing else.
_LAST = 0x3FFFF  # No letter lies above this unassigned code, so it stands for all that does.

Bytes = NDArray[np.uint8]
Kinds = NDArray[np.uint16]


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


@numba.njit(cache=True)
def character_before(text: Bytes, at: int) -> tuple[int, int]:
    """The character that ends at `at`, and where it starts."""
    at -= 1
    while text[np.uint64(at)] & 0xC0 == 0x80:
        at -= 1
    return character_at(text, at)[0], at
