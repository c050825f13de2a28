"""`partition_by_field`: sending each row to the partition that its field names."""

from collections.abc import Iterator

import msgspec
import numpy as np
import pyarrow as pa

from data_assets.sources.keys import MAX_PARTITIONS, NO_VALUE, partition_key, too_many_partitions
from data_assets.sources.readers.records import holder_of

_decode = msgspec.json.Decoder().decode


class Router:
    """A reject's field cannot be read, so it goes where the document before it went."""

    def __init__(self, source: str, field: str) -> None:
        self._source, self._field = source, field
        self._codes: dict[str, int] = {}
        self._last: int | None = None

    def route(self, batch: pa.RecordBatch) -> Iterator[tuple[str, pa.RecordBatch]]:
        is_document = batch["text"].is_valid()
        metas = batch["meta"].filter(is_document).dictionary_encode()
        by_meta = np.array([self._code(self._value(meta)) for meta in metas.dictionary.to_pylist()], np.int64)
        known = by_meta[metas.indices.to_numpy()]
        if self._last is None:
            self._last = int(known[0]) if len(known) else self._code(NO_VALUE)
        codes = np.append(self._last, known)[np.cumsum(is_document.to_numpy(zero_copy_only=False))]
        self._last = int(codes[-1])
        keys = list(self._codes)
        for code in np.unique(codes).tolist():
            yield keys[code], batch.take(np.flatnonzero(codes == code))

    def _value(self, meta: str) -> str:
        found = holder_of(_decode(meta), self._field)
        value = found[0][found[1]] if found else None
        if value is None or value == "":
            return NO_VALUE
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    def _code(self, value: str) -> int:
        code = self._codes.setdefault(partition_key(self._source, value), len(self._codes))
        if code == MAX_PARTITIONS:
            raise too_many_partitions(self._field)
        return code
