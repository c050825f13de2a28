"""Feeding one node's jobs to the workers, a bounded number at a time."""

import queue
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice

from data_assets.pipeline.work import Job, Unit, progress_folder
from data_assets.pipeline.workers import Workers
from data_assets.store.layout import Store
from data_assets.store.manifests import Part

_REPORT_SECONDS = 0.25
_IN_FLIGHT_PER_SLOT = 2


def dispatch(
    store: Store, workers: Workers, jobs: Sequence[Job], report: Callable[[float, float], None]
) -> Iterator[tuple[Unit, list[Part]]]:
    """Each unit's parts, as it ends. The first error ends them all. `report` gets the bytes done and to do."""
    total, finished, reported = sum(job.unit.size for job in jobs), 0, 0.0
    # Largest first, so that no worker is left alone with a long unit at the end.
    waiting = iter(sorted(jobs, key=lambda job: -job.unit.size))
    running: dict[Future[list[Part]], Unit] = {}
    ended: queue.SimpleQueue[Future[list[Part]]] = queue.SimpleQueue()
    try:
        while True:
            for job in islice(waiting, _IN_FLIGHT_PER_SLOT * workers.slots - len(running)):
                running[future := workers.submit(job)] = job.unit
                future.add_done_callback(ended.put)
            if not running:
                return
            if total and time.monotonic() - reported >= _REPORT_SECONDS:
                report(finished + sum(_bytes_done(store, unit) for unit in running.values()), total)
                reported = time.monotonic()
            try:
                future = ended.get(timeout=_REPORT_SECONDS)
            except queue.Empty:
                continue
            finished += (unit := running.pop(future)).size
            yield unit, future.result()
    finally:
        for future in running:
            future.cancel()


def _bytes_done(store: Store, unit: Unit) -> float:
    with suppress(FileNotFoundError, ValueError):
        return unit.size * float((progress_folder(store) / unit.key).read_bytes())
    return 0
