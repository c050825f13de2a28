"""A unit of work, and what a worker does with one.

A unit's key is the hash of all that decides its output. A worker writes the output, checks it, and leaves a receipt
under the key. That receipt is the whole of incremental builds, resuming after a crash and retrying on another machine.
"""

import errno
import mmap
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from data_assets.engine.checks import MAX_EXAMPLES, Check, queries_key
from data_assets.errors import OutOfMemoryError, TransientError, UserError
from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store
from data_assets.store.manifests import Finding, Part
from data_assets.store.objects import File
from data_assets.store.receipts import Receipt
from data_assets.store.refs import Node
from data_assets.store.schema import Piece, Views

if TYPE_CHECKING:
    import pyarrow as pa

Needs = Literal["core", "machine", "gpu"]  # One thread; all of a machine's threads; one GPU, where there is any.
Work = Callable[["Task"], list[Part]]  # A module's function, or a `partial` of one, so that it can be sent.
Answer = list[Part] | Exception

ATTEMPTS = 3  # For a job whose worker dies.
_PROGRESS_SECONDS = 0.5
_NOTE_BYTES = 256
_LARGE_UNIT_BYTES = 64_000_000
_EXAMPLE_CHARACTERS = 300
_CHECK_MEMORY = "2GB"  # Past this DuckDB works on disk. A chunk's size bounds the checks on one chunk.


@dataclass(frozen=True, slots=True)
class Unit:
    key: str
    work: Work
    inputs: Mapping[str, File] = field(default_factory=dict)  # By role. Checks see these beside the output.
    size: int = 0  # Bytes of text, for progress and rates.
    needs: Needs = "core"
    reads: Sequence[File] = ()  # Its other inputs, where they are too many to have a role each.


@dataclass(frozen=True, slots=True)
class Job:
    """All that a worker is sent: paths and keys, never data."""

    root: Path
    node: Node
    unit: Unit
    checks: Sequence[Check] = ()
    views: Views = field(default_factory=dict)  # Those that the checks name.
    fitted: bool = False

    def needs(self, *, has_gpu: bool) -> Needs:
        if self.unit.needs != "gpu" or has_gpu:
            return self.unit.needs
        return "machine" if self.fitted else "core"


class Task:
    """What a unit's function works with."""

    def __init__(self, store: Store, unit: Unit) -> None:
        self.store, self.key, self.inputs = store, unit.key, unit.inputs
        self._declared = {*unit.inputs.values(), *unit.reads}
        self._reported = time.monotonic()

    def read(self, file: File) -> Path:
        """The verified path of a file that the unit has declared."""
        if file not in self._declared:
            raise RuntimeError(f"the unit has not declared that it reads {file.name}")
        return self.store.objects.verified(file)

    def path(self, role: str) -> Path:
        return self.read(self.inputs[role])

    def kept(self, columns: list[str]) -> "pa.RecordBatch":
        """The selected documents of the unit's chunk."""
        from data_assets.store.tables import read_kept

        return read_kept(self.inputs, self.read, columns)

    def write(self, suffix: str, writer: Callable[[Path], object]) -> File:
        self._declared.add(file := self.store.objects.write(suffix, writer))
        return file

    def write_arrow(self, batch: "pa.RecordBatch") -> File:
        from data_assets.store.tables import write_arrow

        return self.write(".arrow", partial(write_arrow, batch))

    def write_parquet(self, table: "pa.Table") -> File:
        from data_assets.store.tables import write_parquet

        return self.write(".parquet", partial(write_parquet, table))

    @contextmanager
    def noting(self, prefix: str) -> Iterator["Note"]:
        """If the worker dies in here, the error has `prefix` and the last note."""
        path = note_file(self.store, self.key)
        write_atomically(path, prefix.encode() + b"\n" * _NOTE_BYTES, durable=False)
        try:
            with path.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as memory:
                yield Note(memory, len(prefix.encode()))
        finally:
            path.unlink(missing_ok=True)

    def progress(self, share: float) -> None:
        """Say how far a long unit has come. It goes through the store, so it arrives from any machine."""
        if (now := time.monotonic()) - self._reported > _PROGRESS_SECONDS:
            self._reported = now
            write_atomically(progress_file(self.store, self.key), str(share).encode(), durable=False)


class Note:
    """What a unit is working on. It is mapped to a file, so it costs no system call and outlives a killed worker."""

    def __init__(self, memory: mmap.mmap, start: int) -> None:
        self._memory, self._start, self.last = memory, start, ""

    def __call__(self, text: str) -> None:
        self.last = text
        line = f"{text}\n".encode()
        self._memory[self._start : self._start + len(line)] = line


def note_file(store: Store, key: str) -> Path:
    return store.scratch / "progress" / f"{key}.note"


def progress_file(store: Store, key: str) -> Path:
    return store.scratch / "progress" / key


def reusable(store: Store, key: str, checks: Sequence[Check]) -> Receipt | None:
    """The receipt for `key`, unless its files are gone or a check has shown them to be wrong."""
    receipt = store.receipts.get(key)
    for part in receipt.parts if receipt else ():
        if not all(map(store.objects.holds, part.files.values())):
            return None
        if part.findings and any(check.proves_work_wrong and check.name in part.findings for check in checks):
            return None
    return receipt


def perform(job: Job) -> list[Part]:
    store, unit = Store(job.root), job.unit
    try:
        receipt = reusable(store, unit.key, job.checks)
        parts = receipt.parts if receipt else unit.work(Task(store, unit))
        parts = [_checked(store, job, part) for part in parts] if job.checks else parts
        if job.fitted:
            store.objects.sync_names(parts[0].files.values())
        store.receipts.put(unit.key, Receipt(parts, queries_key(job.checks)), durable=job.fitted)
    except OSError as error:
        raise TransientError(explain_os_error(error, store)) from None
    except MemoryError:
        raise OutOfMemoryError("a worker ran out of memory. Use fewer workers.") from None
    finally:
        progress_file(store, unit.key).unlink(missing_ok=True)
    return parts


def answer(job: Job) -> Answer:
    """`perform`, with any error in a form that can be sent back."""
    try:
        return perform(job)
    except UserError as error:
        return error
    except Exception:
        return RuntimeError(traceback.format_exc())
    finally:
        if job.unit.size > _LARGE_UNIT_BYTES:
            import pyarrow as pa

            pa.default_memory_pool().release_unused()  # Or the next unit's arrays would come on top of it.


def explain_os_error(error: OSError, store: Store) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"the disk that holds {store.root} is full. Make room (`data-assets gc` may), and build again."
    return str(error)


def lost_worker_error(cause: str = "") -> OutOfMemoryError:
    advice = "If memory is short, use fewer workers."
    return OutOfMemoryError(f"a worker died {ATTEMPTS} times on one unit of work. {advice} {cause}".strip())


def stopped_error() -> TransientError:
    return TransientError("the build was stopped")


def _checked(store: Store, job: Job, part: Part) -> Part:
    pieces = [Piece(job.node.partition, job.node.key.name, {**job.unit.inputs, **part.files})]
    findings = find(store, job.checks, job.views, dict.fromkeys(job.views, pieces), store.objects.verified)
    return replace(part, findings=findings)


def find(
    store: Store,
    checks: Sequence[Check],
    views: Views,
    pieces: Mapping[str, Sequence[Piece]],
    locate: Callable[[File], Path],
) -> dict[str, Finding]:
    """What each check's query returns, for those that return anything."""
    import duckdb

    from data_assets.store.sql import create_view, cursor

    findings = {}
    limit = {} if checks[0].scope == "chunk" else {"memory_limit": _CHECK_MEMORY}
    with cursor(store, threads=1, **limit) as connection:
        for name, view in views.items():
            create_view(connection, view, pieces[name], locate)
        for check in checks:
            # The smallest rows are the examples, so that they do not depend on the order of the scan.
            summary = (
                f"SELECT count(*), min(example, {MAX_EXAMPLES}) FROM (SELECT "
                f"left(concat_ws(' | ', *COLUMNS(*)), {_EXAMPLE_CHARACTERS}) AS example FROM (\n{check.sql}\n))"
            )
            try:
                ((rows, examples),) = connection.execute(summary).fetchall()
            except duckdb.IOException:  # The disk's fault, not the query's.
                raise
            except duckdb.OutOfMemoryException as error:
                raise UserError(f"check {check.name} could not run: {error}") from None
            except duckdb.Error as error:
                findings[check.name] = Finding(0, [], str(error).split("LINE ")[0].strip())
                continue
            if rows:
                findings[check.name] = Finding(rows, examples)
    return findings
