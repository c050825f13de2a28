"""WebDataset samples: in an archive, `0001.json` just before or after `0001.txt` is that document's meta."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO, TypeVar

from data_assets.sources.readers.json_rows import record_or_reason
from data_assets.sources.readers.records import encode_json
from data_assets.sources.readers.rows import MAX_VALUES, Rows
from data_assets.sources.readers.streams import blocks_of, concatenated

Entry = tuple[str, str, str, IO[bytes]]  # A member's path, split, name and content.
Found = TypeVar("Found", bound=tuple[str, str, Rows])

_META_BYTES = MAX_VALUES  # No more than this can hold too many values.


def read_samples(entries: Iterable[Entry], read: Callable[[Entry], Iterator[Found]]) -> Iterator[Found]:
    """A tar cannot be rewound, so a member that may be half of a pair is held until the next is seen."""
    held: Iterable[Found] = ()
    held_stem, held_ending, meta = "", "", b""
    for path, split, name, content in entries:
        stem, _, ending = name.rpartition(".")
        ending = ending.lower()
        is_pair = stem == held_stem and {ending, held_ending} == {"txt", "json"}
        rows: Iterable[Found]
        if ending == "json":
            start = content.read(_META_BYTES)
            record = record_or_reason(start) if len(start) < _META_BYTES else None
            rows = read((path, split, name, concatenated(blocks_of(content, start))))
            if can_pair := isinstance(record, dict):
                rows, meta = read((path, split, name, concatenated(iter([start])))), encode_json(record)
        else:
            rows = read((path, split, name, content))
            if can_pair := ending == "txt":
                rows = list(rows)
        if is_pair and can_pair:
            for document in rows if ending == "txt" else held:
                document[2].metas = [meta]
                yield document
            held, held_ending = (), ""
            continue
        yield from held
        held, held_stem, held_ending = (rows, stem, ending) if can_pair else ((), "", "")
        if not can_pair:
            yield from rows
    yield from held
