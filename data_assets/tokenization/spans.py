"""WordPiece and Unigram faster than `tokenizers`, by asking it only once for each distinct span of text.

A span ends where the tokenizer is sure to end a word, so its ids do not depend on what is around it. That is known only
for the usual normalizers and pre-tokenizers; with any other, whole texts are encoded.
"""

import json
import string
from collections.abc import Iterator, Sequence
from itertools import filterfalse, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import tokenizers
from numpy.typing import NDArray

from data_assets.store import tables
from data_assets.store.tables import take_rows
from data_assets.tokenization.pieces import Encoded, encode_whole

_LOCAL_STEPS = {
    *("BertNormalizer", "Precompiled", "NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "Strip"),
    *("BertPreTokenizer", "Whitespace", "WhitespaceSplit", "Metaspace"),
}
_LOCAL_REPLACEMENTS = [{"Regex": " {2,}"}, {"String": "``"}, {"String": "''"}]
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 500_000, 100


def _table(*members: bytes | range) -> NDArray[np.bool_]:
    return np.isin(np.arange(256), [byte for group in members for byte in group])


_SPACE, _PUNCTUATION = b" \t\r\n", string.punctuation.encode()
# First bytes, by the length of the character, of blocks in which none is normalized to white space or to nothing.
_SOLID = (_table(range(0x21, 0x7F)), _table(range(0xC3, 0xE0)), _table(b"\xe0", range(0xE4, 0xEE)))
_IDEOGRAPHS = range(0xE4, 0xEA)  # U+4000 to U+9FFF, but for the hexagrams, which start with E4 B7.


class SpanEncoder:
    def __init__(self, tokenizer: tokenizers.Tokenizer) -> None:
        """Raises `ValueError` for a tokenizer whose words may depend on each other."""
        steps = [*_steps(tokenizer.normalizer), *_steps(tokenizer.pre_tokenizer)]
        for step in steps:
            local = step["type"] in _LOCAL_STEPS or (
                step["type"] == "Replace" and step["pattern"] in _LOCAL_REPLACEMENTS
            )
            if not local or not step.get("split", True):
                raise ValueError(f"{step['type']} may look beyond a word")
        if not tokenizer.pre_tokenizer or not all(t.special for t in tokenizer.get_added_tokens_decoder().values()):
            raise ValueError("a token may cover several words")
        self._tokenizer = tokenizer
        self._known: dict[bytes, bytes] = {}
        # BERT also makes a word of each punctuation mark and each ideograph.
        self._is_bert = [step["type"] for step in steps] == ["BertNormalizer", "BertPreTokenizer"]
        ideographs = _IDEOGRAPHS if steps[0].get("handle_chinese_chars") else b""
        self._opens = _table(_SPACE, _PUNCTUATION, ideographs) if self._is_bert else _table(_SPACE)

    def encode(self, texts: Sequence[str]) -> Encoded:
        """The ids, without added special tokens, and how many belong to each text."""
        data, edges = tables.ragged(pa.array(texts, pa.string()))
        bounds = self._bounds(data[: edges[-1]], edges)
        spans = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, [None, pa.py_buffer(bounds), pa.py_buffer(data)])
        spans = spans.dictionary_encode()
        ids, offsets = tables.ragged(pa.array(self._look_up(spans.dictionary.to_pylist()), pa.binary()))
        rows = tables.list_column(ids[: offsets[-1]].view(np.uint32), offsets // 4)
        ids, offsets = tables.ragged(take_rows(rows, spans.indices))
        return ids, np.diff(offsets[np.searchsorted(bounds, edges)]).astype(np.int64)

    def _bounds(self, data: NDArray[np.uint8], edges: NDArray[np.int32]) -> NDArray[np.int32]:
        starts = np.append(self._opens[data], True)
        if self._is_bert:
            starts[:-2] &= (data[:-1] != 0xE4) | (data[1:] != 0xB7)
            starts[1:] |= _table(_PUNCTUATION)[data]
            starts[1:-1] &= (data[1:] != ord(" ")) | (data[:-1] != ord(" "))  # An indent is one span.
        else:
            places = np.flatnonzero(starts[:-1])
            after_solid = [solid[data[np.maximum(places - size, 0)]] for size, solid in enumerate(_SOLID, 1)]
            starts[places] = np.logical_or.reduce(after_solid)
        starts[edges] = True
        return np.flatnonzero(starts).astype(np.int32)

    def _look_up(self, spans: list[bytes]) -> list[bytes]:
        """Each span's ids, packed."""
        if len(self._known) > _MOST_REMEMBERED:
            self._known.clear()
        new = list(filterfalse(self._known.__contains__, spans))
        ids, lengths = encode_whole(self._tokenizer, list(map(bytes.decode, new)))
        packed, ends = ids.tobytes(), np.cumulative_sum(4 * lengths, include_initial=True).tolist()
        self._known.update(zip(new, [packed[start:stop] for start, stop in pairwise(ends)], strict=True))
        found = list(map(self._known.__getitem__, spans))
        for span in new:
            if len(span) > _LONGEST_REMEMBERED:
                del self._known[span]
        return found


def _steps(component: Any) -> Iterator[dict[str, Any]]:
    waiting = [json.loads(component.__getstate__())] if component else []
    for step in waiting:
        if step["type"] == "Sequence":
            waiting += step.get("normalizers") or step.get("pretokenizers") or []
        else:
            yield step
