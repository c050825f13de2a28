"""One document on a terminal: where it came from, and how it was cut into tokens and into patches."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import cycle, pairwise

import numpy as np
import pyarrow as pa
from rich.style import Style

from data_assets.cli.display import console
from data_assets.loading.tracing import Made, Trace
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.snapshots import FITTED_KINDS, kind_of
from data_assets.terminal import printable

_SHADES = [Style(color="color(16)", bgcolor=f"color({shade})") for shade in (153, 223, 194, 218)]
_BORDER = "│"  # Between pieces, where there is no colour.
_CONTINUED = re.compile(rb"[\x80-\xbf]*")
_SHOWN_IDS = 32
_SHOWN_META = 1000
_CONTEXT_BYTES = 100_000  # Encoded beyond what is shown, so that the cut changes no token.


def print_document(store: Store, trace: Trace, limit: int | None) -> None:
    data = trace.document["text"].encode()
    shown = data[:limit].decode(errors="ignore").encode()
    _print_fields(_origin(trace, limit))
    cuts = {asset: made for asset, made in trace.made.items() if asset == "patches" or kind_of(asset) == "shards"}
    for asset, made in cuts.items():
        if made and made.row:
            print()
            _print_fields(_versions(asset, made, trace))
            _print_pieces(_patches(made.row, data, shown) if asset == "patches" else _tokens(store, made, data, shown))
        elif not _is_dropped(trace):
            print()
            _print_fields([(asset, "outdated: run `data-assets build`")])
    if not any(made and made.row for made in cuts.values()):
        print(f"\n{printable(shown.decode())}")
    if len(shown) < len(data):
        print(f"\nThese are the first {len(shown):,} of {len(data):,} bytes; --all prints all.")


def _is_dropped(trace: Trace) -> bool:
    selection = trace.made.get("selection")
    return bool(selection and selection.row)


def _origin(trace: Trace, limit: int | None) -> Iterator[tuple[str, str]]:
    document, source, report = trace.document, trace.source, trace.raw.report
    yield "id", document["id"]
    yield "partition", f"{document['partition']}, split {document['split']}{_failed(trace.chunks)}"
    yield "source", report.get("location", "")
    yield "revision", report.get("revision", "")
    yield "file", f"{document['source_file']}, row {document['source_row']}"
    yield "file hash", source.hash if source else ""
    yield "size", f"{document['bytes']:,} bytes"
    meta = document["meta"]
    yield "meta", f"{meta[:_SHOWN_META]}…" if limit and len(meta) > _SHOWN_META else meta
    if not (selection := trace.made.get("selection")):
        yield "selection", "not built yet for this version of the document"
    elif not selection.row:
        yield "selection", f"kept{_failed(selection.lineage['selection'])}"
    else:
        (row,) = selection.row.to_pylist()
        yield "selection", f"dropped: {row['reason']}" + (f" of {row['duplicate_of']}" if row["duplicate_of"] else "")


def _failed(manifest: Manifest) -> str:
    return f" (in a build that failed {manifest.failures[0].name}, and is not served)" if manifest.failures else ""


def _versions(asset: str, made: Made, trace: Trace) -> Iterator[tuple[str, str]]:
    assert made.row
    values = made.row["patch_lengths" if asset == "patches" else "input_ids"][0].values
    unit, first = "patches" if asset == "patches" else "tokens", " ".join(map(str, values[:_SHOWN_IDS].to_pylist()))
    yield asset, f"{len(values):,} {unit}{_failed(made.lineage[asset])}"
    for name, manifest in made.lineage.items():
        if kind_of(name) in FITTED_KINDS:
            commit = f", commit {manifest.report['commit']}" if manifest.report.get("commit") else ""
            yield name, f"version {manifest.data_version[:12]}{commit}: {manifest.report['summary']}"
    if asset == "patches" and (scored := trace.made.get("entropies")) and scored.row:
        yield "mean entropy", f"{scored.row['entropies'][0].values.to_numpy().mean(dtype=np.float64):.2f} nats"
    yield "lengths" if asset == "patches" else "ids", first + (" …" if len(values) > _SHOWN_IDS else "")


def _tokens(store: Store, made: Made, data: bytes, shown: bytes) -> Iterator[str]:
    from data_assets.tokenization.encoding import Encoder
    from data_assets.tokenization.offsets import token_starts

    assert made.row
    tokenizer = next(manifest for asset, manifest in made.lineage.items() if kind_of(asset) == "tokenizer")
    encoder = Encoder(store.objects.path(tokenizer.parts[0].files["tokenizer"]), fast=False)
    starts, _ = token_starts(encoder, pa.array([data[: len(shown) + _CONTEXT_BYTES].decode(errors="ignore")]))
    ids = made.row["input_ids"][0].values.to_numpy()
    for token, (start, stop) in zip(ids, pairwise([*starts.tolist(), len(data)]), strict=False):
        if start >= len(shown) and len(shown) < len(data):
            return
        yield _piece(shown, start, stop) or encoder.reference.id_to_token(int(token)) or "?"


def _patches(row: pa.RecordBatch, data: bytes, shown: bytes) -> Iterator[str]:
    """Token 0 begins the document, token `i + 1` is byte `i`, and the next token ends it."""
    ends = np.cumsum(row["patch_lengths"][0].values.to_numpy()[: len(shown) + 2], dtype=np.int64).tolist()
    last = len(data) + 1 if len(shown) == len(data) else len(shown)
    for start, stop in pairwise([0, *ends]):
        if start <= last:
            end = "<eos>" if start <= len(data) + 1 < stop and len(shown) == len(data) else ""
            yield ("" if start else "<bos>") + _piece(shown, max(start - 1, 0), stop - 1) + end


def _piece(text: bytes, start: int, stop: int) -> str:
    """A character is shown in the piece where it begins. Its bytes in later pieces are a dot each."""
    if start >= min(stop, len(text)):
        return ""
    first, end = (_next_character(text, at) for at in (start, stop))
    return "·" * (min(first, stop) - start) + text[first:end].decode()


def _next_character(text: bytes, at: int) -> int:
    match = _CONTINUED.match(text, at)
    return match.end() if match else at


def _print_fields(fields: Iterable[tuple[str, str]]) -> None:
    for name, value in fields:
        if value:
            print(f"{name:<14} " + printable(value).replace("\n", "\\n"))


def _print_pieces(pieces: Iterable[str]) -> None:
    terminal = console()
    marked: Sequence[str] = [printable(piece).replace("\t", "⇥").replace("\n", "↵\n") for piece in pieces]
    if terminal.color_system and not terminal.no_color:
        # Line by line, so that no shade runs on to the terminal's edge.
        text = "".join("\n".join(map(shade.render, piece.split("\n"))) for piece, shade in zip(marked, cycle(_SHADES)))
    else:
        text = _BORDER.join(piece.replace(_BORDER, "\\u2502") for piece in marked)
    print(f"\n{text}")
