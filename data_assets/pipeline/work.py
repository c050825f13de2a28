"""A unit of work, and what a worker does with one.

A unit's key is the hash of all that decides its output. A worker writes the output, checks it, and leaves a receipt
under the key. That receipt is the whole of incremental builds, resuming after a crash and retrying on another machine.
"""

import errno
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from data_assets.errors import OutOfMemoryError, TransientError, UserError
from data_assets.quality.check import Check
from data_assets.store.durable import write_atomically
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Finding, Part
from data_assets.store.objects import File
from data_assets.store.receipts import Receipt
from data_assets.store.refs import Node
from data_assets.store.view_names import tables_in

if TYPE_CHECKING:
    import pyarrow as pa

Needs = Literal["core", "machine", "gpu"]  # One thread; all of a machine's threads; one GPU, where there is any.
Answer = list[Part] | Exception

ATTEMPTS = 3  # For a job whose worker dies.
_PROGRESS_SECONDS = 0.5
_LARGE_UNIT_BYTES = 64_000_000


@dataclass(frozen=True, slots=True)
class Unit:
    key: str
    work: Callable[["Task"], list[Part]]  # A module's function, or a `partial` of one, so that it can be sent.
    inputs: Mapping[str, File] = field(default_factory=dict)  # By role. Checks see these beside the output.
    size: int = 0  # Bytes of text, for progress and rates.
    needs: Needs = "core"


@dataclass(frozen=True, slots=True)
class Job:
    """All that a worker is sent: paths and keys, never data."""

    root: Path
    node: Node
    unit: Unit
    checks: Sequence[Check] = ()
    fitted: bool = False

    def needs(self, *, has_gpu: bool) -> Needs:
        if self.unit.needs != "gpu" or has_gpu:
            return self.unit.needs
        return "machine" if self.fitted else "core"


class Task:
    """What a unit's function works with."""

    def __init__(self, store: Store, unit: Unit) -> None:
        self.store, self.key, self.inputs = store, unit.key, unit.inputs
        self._reported = time.monotonic()

    def path(self, role: str) -> Path:
        return self.store.objects.verified(self.inputs[role])

    def kept(self, columns: list[str]) -> "pa.RecordBatch":
        """The selected documents of the unit's chunk."""
        from data_assets.store.tables import read_kept

        return read_kept(self.path("documents"), self.path("omitted") if "omitted" in self.inputs else None, columns)

    def write_arrow(self, batch: "pa.RecordBatch") -> File:
        from data_assets.store.tables import write_arrow

        return self.store.objects.write(".arrow", partial(write_arrow, batch))

    def write_parquet(self, table: "pa.Table") -> File:
        from data_assets.store.tables import write_parquet

        return self.store.objects.write(".parquet", partial(write_parquet, table))

    def progress(self, share: float) -> None:
        """Say how far a long unit has come. It goes through the store, so it arrives from any machine."""
        if (now := time.monotonic()) - self._reported > _PROGRESS_SECONDS:
            self._reported = now
            write_atomically(progress_folder(self.store) / self.key, str(share).encode(), durable=False)


def progress_folder(store: Store) -> Path:
    return store.scratch / "progress"


def checks_digest(checks: Sequence[Check]) -> str:
    return digest([(check.name, check.sql) for check in checks])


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
        parts = [replace(part, findings=_check(store, job, part)) for part in parts]
        if job.fitted:
            store.objects.settle(parts[0].files.values())
        store.receipts.put(unit.key, Receipt(parts, checks_digest(job.checks)), durable=job.fitted)
    except OSError as error:
        raise TransientError(explain_os_error(error, store)) from None
    except MemoryError:
        raise OutOfMemoryError("a worker ran out of memory. Use fewer workers.") from None
    finally:
        (progress_folder(store) / unit.key).unlink(missing_ok=True)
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


def lost_worker_error() -> OutOfMemoryError:
    return OutOfMemoryError(
        f"a worker died {ATTEMPTS} times on one unit of work. If memory is short, use fewer workers."
    )


def stopped_error() -> TransientError:
    return TransientError("the build was stopped")


def _check(store: Store, job: Job, part: Part) -> dict[str, Finding]:
    if not job.checks:
        return part.findings
    files = {role: [file] for role, file in {**job.unit.inputs, **part.files}.items()}
    return find(store, job.node, job.checks, files)


def find(store: Store, node: Node, checks: Sequence[Check], files: Mapping[str, Sequence[File]]) -> dict[str, Finding]:
    from data_assets.quality.running import run_checks
    from data_assets.store.sql import Piece

    tokenizer = node.asset.partition("/")[2]
    read = {origin.role for check in checks for origin in tables_in(check.sql).values()}
    pieces = {
        role: [Piece(store.objects.verified(file), node.partition, tokenizer) for file in listed]
        for role, listed in files.items()
        if role in read
    }
    return run_checks(store, checks, pieces)
