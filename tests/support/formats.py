"""Records as the bytes of a file of any supported format, written by each format's own library."""

import bz2
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

from tests.support.text import jsonl

COMPRESSORS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


def delimited(rows, delimiter=",", **options):
    text = io.StringIO(newline="")
    writer = csv.DictWriter(text, list(rows[0]) if rows else ["text"], delimiter=delimiter, **options)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue().encode()


def _table(rows):
    return rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)


def parquet(rows, **options):
    pq.write_table(_table(rows), sink := io.BytesIO(), **options)
    return sink.getvalue()


def arrow(rows, writer=pa.ipc.new_stream, batch_rows=None):
    with writer(sink := io.BytesIO(), _table(rows).schema) as stream:
        stream.write_table(_table(rows), batch_rows)
    return sink.getvalue()


def tar(members):
    """Members are a dict, or pairs, of names and bytes."""
    with tarfile.open(fileobj=(sink := io.BytesIO()), mode="w") as archive:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return sink.getvalue()


def zipped(members):
    with zipfile.ZipFile(sink := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return sink.getvalue()


WRITERS = {
    "jsonl": jsonl,
    "json": lambda rows: json.dumps(rows, indent=1).encode(),
    "csv": delimited,
    "tsv": lambda rows: delimited(rows, "\t"),
    "parquet": parquet,
    "arrow": arrow,
    "feather": lambda rows: arrow(rows, pa.ipc.new_file),
}


def encoded(name, rows):
    """`a.csv.tar.gz` is a compressed archive that holds `a.csv`."""
    rows = [row if isinstance(row, dict) else {"text": row} for row in rows]
    inner, _, ending = name.rpartition(".")
    ending = ending.lower()
    if ending in COMPRESSORS:
        return COMPRESSORS[ending](encoded(inner, rows))
    if ending in ("tar", "zip"):
        return (tar if ending == "tar" else zipped)({inner.rpartition("/")[2]: encoded(inner, rows)})
    return WRITERS[ending](rows)
