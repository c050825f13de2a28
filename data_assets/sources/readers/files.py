"""One source file, of any format, as rows."""

import io
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, NamedTuple

import pyarrow as pa

from data_assets.errors import UserError
from data_assets.sources.formats import Decoding, Format, format_of
from data_assets.sources.path_filter import PathFilter, nothing_to_read
from data_assets.sources.readers.archives import ARCHIVE_ERRORS, Entry, Member, members, read_samples
from data_assets.sources.readers.columnar import RowGroups, read_arrow
from data_assets.sources.readers.delimited import read_delimited
from data_assets.sources.readers.json_rows import decode_lines, read_json
from data_assets.sources.readers.rows import BLOCK_BYTES, BadFileError, ExpansionBudget, Rows, TextField
from data_assets.sources.readers.streams import (
    DECOMPRESSION_ERRORS,
    Lines,
    as_utf8,
    decompressed,
    line_blocks,
    line_documents,
    whole_document,
)
from data_assets.sources.readers.warc import read_warc
from data_assets.sources.splits import splitter_of
from data_assets.store.durable import make_folder
from data_assets.store.manifests import SourceFile

_LFS_POINTER = b"version https://git-lfs.github.com/spec/"
_CORRUPTION = (*DECOMPRESSION_ERRORS, *ARCHIVE_ERRORS, pa.ArrowException, UnicodeDecodeError, OSError)


class FileRows(NamedTuple):
    path: str  # For an archive's member, the archive's path and then its own.
    split: str
    rows: Rows


@contextmanager
def _naming(path: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise UserError(f"{path} {error}") from None
    except MemoryError:
        raise UserError(f"{path} is corrupt, or has a row too large for this machine's memory") from None
    except _CORRUPTION as error:
        if isinstance(error, OSError) and error.errno:  # The disk's fault. Arrow and bz2 give their own no number.
            raise
        raise UserError(f"{path} is truncated or corrupt: {str(error).strip()[:300]}") from None


def _decoded(pieces: Iterable[Rows | Lines], form: Format, field: TextField) -> Iterator[Rows]:
    decode = line_documents if form.kind == "text" else partial(decode_lines, field=field)
    for piece in pieces:
        if (rows := decode(piece) if isinstance(piece, Lines) else piece).read:
            yield rows
    field.require()


class FileReader:
    def __init__(self, decoding: Decoding, scratch: Path) -> None:
        self._decoding, self._scratch = decoding, scratch
        self._path_filter = PathFilter(decoding.files, decoding.exclude, any_ending=bool(decoding.format))
        self._splitter = splitter_of(decoding)
        self.left_out: Counter[str] = Counter()  # Members of archives and records of crawls, by reason.

    def read(self, file: SourceFile, stream: IO[bytes]) -> Iterator[FileRows]:
        budget, form = ExpansionBudget(file.size), format_of(file.path, self._decoding.format)
        with _naming(file.path):
            if not form.is_archive:
                for rows in self._rows(stream, file.path, budget, seekable=True):
                    yield FileRows(file.path, file.split, rows)
                return
            decoding = self._decoding
            entries, read = self.entries(file, stream, budget), partial(self._member_rows, budget)
            if decoding.files or decoding.format or decoding.per_line or decoding.text_field:
                yield from chain.from_iterable(map(read, entries))
            else:
                yield from read_samples(entries, read)

    def _member_rows(self, budget: ExpansionBudget, entry: Entry) -> Iterator[FileRows]:
        path, split, name, content = entry
        with _naming(path):
            for rows in self._rows(content, name, budget, seekable=False):
                yield FileRows(path, split, rows)

    def member_names(self, file: SourceFile, stream: IO[bytes]) -> Iterator[str]:
        budget, is_tar = ExpansionBudget(file.size), format_of(file.path).kind == "tar"
        with _naming(file.path):
            for _, _, name, content in self.entries(file, stream, budget):
                yield name
                while is_tar and (block := content.read(BLOCK_BYTES)):  # It is expanded on the way to the next.
                    budget.spend(len(block))

    def entries(
        self, file: SourceFile, stream: IO[bytes], budget: ExpansionBudget
    ) -> Iterator[tuple[str, str, str, IO[bytes]]]:
        """The path, split, name and content of each member of an archive that is to be read."""
        form = format_of(file.path)
        left_out: Counter[str] = Counter()
        has_data = False
        with _naming(file.path), self._opened(stream, form, budget, seekable=True) as content:
            for member in members(content, str(form.kind), budget) if content else ():
                path = f"{file.path}/{member.label}"
                if (reason := self._why_left_out(path, member)) or not member.stream:
                    left_out[reason or "link"] += 1
                    budget.spend(member.size)
                    continue
                split, has_data = file.split or self._splitter.of_member(file.path, member.name), True
                if self._decoding.only_splits and split not in self._decoding.only_splits:
                    left_out["other split"] += 1
                    budget.spend(member.size)
                else:
                    yield path, split, member.name, member.stream
        if left_out and not has_data and not self._decoding.files:
            raise nothing_to_read(file.path, (), left_out)
        self.left_out += left_out

    def _why_left_out(self, path: str, member: Member) -> str | None:
        if reason := self._path_filter.entry(member.name):
            return reason
        if format_of(member.name).is_archive and not self._decoding.files:
            raise UserError(f"{path} is an archive inside an archive. Unpack the outer one, or `exclude` this one.")
        return None

    def pieces(self, file: SourceFile, stream: IO[bytes], field: TextField) -> Iterator[Rows | Lines]:
        """The first half of `read`, for a file that is no archive. Lines are left for `decoded`."""
        with _naming(file.path):
            yield from self._pieces(stream, self.format(file.path), ExpansionBudget(file.size), field, seekable=True)

    def decoded(self, file: SourceFile, pieces: Iterable[Rows | Lines], field: TextField) -> Iterator[FileRows]:
        with _naming(file.path):
            for rows in _decoded(pieces, self.format(file.path), field):
                yield FileRows(file.path, file.split, rows)

    def format(self, name: str) -> Format:
        form = format_of(name, self._decoding.format)
        return Format("text", form.compression) if self._decoding.files else form

    def _pieces(
        self, stream: IO[bytes], form: Format, budget: ExpansionBudget, field: TextField, seekable: bool
    ) -> Iterator[Rows | Lines]:
        with self._opened(stream, form, budget, seekable) as content:
            if form.kind == "text" and not self._decoding.per_line:
                yield whole_document(content or io.BytesIO(), budget)
            elif not content:
                return
            elif form.kind == "text":
                yield from line_blocks(as_utf8(content), budget)
            elif form.kind in ("warc", "wet"):
                yield from read_warc(content, form.kind, budget, self.left_out)
            elif form.kind == "parquet":
                yield from RowGroups(content, budget).read(field)
            elif form.kind == "arrow":
                yield from read_arrow(content, field, budget)
            elif form.kind in ("json", "jsonl"):
                yield from read_json(as_utf8(content), form.kind, field, budget)
            else:
                yield from read_delimited(as_utf8(content), str(form.kind), self._decoding.columns, field, budget)

    def _rows(self, stream: IO[bytes], name: str, budget: ExpansionBudget, seekable: bool) -> Iterator[Rows]:
        form, field = self.format(name), TextField(self._decoding.text_field)
        return _decoded(self._pieces(stream, form, budget, field, seekable), form, field)

    @contextmanager
    def _opened(
        self, stream: IO[bytes], form: Format, budget: ExpansionBudget, seekable: bool
    ) -> Iterator[io.BufferedReader | None]:
        """The decompressed content, or None if there is none."""
        stored = decompressed(stream, None)
        if stored.peek(1).startswith(_LFS_POINTER):
            raise BadFileError("is a Git LFS pointer, not the data. Run `git lfs pull` in its repository.")
        content = decompressed(stored, form.compression)
        if not (stored.peek(1) or form.may_be_empty) or not (content.peek(1) or Format(form.kind, None).may_be_empty):
            raise EOFError("it has 0 bytes, which no whole file of its format has. Copy it again, or `exclude` it.")
        if not content.peek(1):
            yield None
        elif form.kind in ("parquet", "arrow", "zip") and (form.compression or not seekable):
            make_folder(self._scratch)
            with tempfile.TemporaryFile(dir=self._scratch) as copy:  # These are read from their ends.
                while block := content.read(BLOCK_BYTES):
                    budget.spend(copy.write(block))
                copy.seek(0)
                yield decompressed(copy, None)
        else:
            yield content
