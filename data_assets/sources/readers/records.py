"""Decoded records as rows: the text taken out, and the other fields as JSON."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from data_assets.sources.readers.rows import TextField, two_texts

TOO_DEEP = "nested too deeply"
encode_json = msgspec.json.Encoder(enc_hook=str).encode
_ABSENT = object()


def holder_of(record: Any, field: str) -> tuple[dict[str, Any], str] | None:
    """The object that has `field`, and its key there. `a.b` is a field of that name, or `b` inside `a`, in any case."""
    if not isinstance(record, dict):
        return None
    if field in record:
        return record, field
    folded = field.casefold()
    for name, value in record.items():
        known = str(name).strip().casefold()
        if known == folded:
            return record, name
        if folded.startswith(f"{known}.") and (found := holder_of(value, field[len(known) + 1 :])):
            return found
    return None


def divide(
    numbers: Sequence[int], records: list[dict[str, Any]], refused: Mapping[int, str], field: TextField
) -> tuple[list[Any], list[Any]]:
    """The texts and the metas. `refused` has the reason for each record, by position, that could not be decoded."""
    names: set[str] = set().union(*records)
    candidates = field.among(names)
    texts: list[Any]
    if field.is_all_meta:
        texts = [""] * len(records)
    elif len(candidates) == 1 and not field.paths:
        texts = [record.pop(candidates[0], _ABSENT) for record in records]
    else:
        texts = [_take_text(number, record, candidates, field) for number, record in zip(numbers, records, strict=True)]
    field.note(names, len(records), any(text is not _ABSENT for text in texts))
    try:
        metas: list[Any] = list(map(encode_json, records))
    except RecursionError:
        metas = list(map(_encode_unless_deep, records))
        refused = {**refused, **{index: TOO_DEEP for index, meta in enumerate(metas) if meta is None}}
    if refused or set(map(type, texts)) != {str}:
        for index, text in enumerate(texts):
            if index in refused or not isinstance(text, str):
                texts[index], metas[index] = None, refused.get(index) or _why_no_text(text, field)
    return texts, metas


def _take_text(number: int, record: dict[str, Any], candidates: list[str], field: TextField) -> Any:
    if field.wanted and isinstance(record.get(field.wanted), str):
        return record.pop(field.wanted)
    if field.paths:
        return _take_joined(record, field)
    present = [name for name in candidates if name in record]
    filled = [name for name in present if isinstance(record[name], str)]
    if len(filled) > 1:
        raise two_texts(number, filled)
    return record.pop((filled or present)[0]) if present else _ABSENT


def _take_joined(record: dict[str, Any], field: TextField) -> Any:
    """The texts that are not empty, with a blank line between them; or else the value that is no text."""
    values = []
    for path in field.paths:
        if taken := _take_all(record, path):
            field.unseen.discard(path)
        for value in taken:
            values += (value or [""]) if isinstance(value, list) else [value]
    if not (filled := [value for value in values if value is not None]):
        return None if values else _ABSENT
    return "\n\n".join(filter(None, filled)) if all(isinstance(value, str) for value in filled) else filled


def _take_all(record: Any, path: str) -> list[Any]:
    """Removes the values at `path`, which goes through each element of a list."""
    if isinstance(record, list):
        return [value for element in record if isinstance(element, dict) for value in _take_all(element, path)]
    if not isinstance(record, dict):
        return []
    if found := holder_of(record, path):
        return [found[0].pop(found[1])]
    for name, value in record.items():
        step = f"{str(name).strip().casefold()}."
        if path.casefold().startswith(step) and (taken := _take_all(value, path[len(step) :])):
            return taken
    return []


def _encode_unless_deep(record: dict[str, Any]) -> bytes | None:
    try:
        return encode_json(record)
    except RecursionError:
        return None


def _why_no_text(value: Any, field: TextField) -> str:
    if value is _ABSENT:
        return f"no field {field.description}"
    return "the text is null" if value is None else "the text is not a string"
