"""Ending the runs whose process was killed. Dagster would show them as started, and queue others, for ever."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dagster as dg

from data_assets.store.locks import locked


def _folder(instance: dg.DagsterInstance) -> Path:
    return Path(instance.root_directory, "running")


@contextmanager
def alive(instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Show that the run has a process, by a lock that dies with it."""
    draft = _folder(instance) / f".{run_id}"
    with locked(draft):
        mark = draft.replace(draft.with_name(run_id))  # So it is never seen before it is locked.
        yield
        mark.unlink(missing_ok=True)  # After an error it stays, as the run's end may not have been written.


def fail_dead_runs(instance: dg.DagsterInstance) -> None:
    for mark in _folder(instance).glob("[!.]*"):
        with suppress(BlockingIOError), locked(mark, wait=False):
            if (run := instance.get_run_by_id(mark.name)) and not run.is_finished:
                instance.report_run_failed(run, "Its process is gone. The next build keeps the finished work.")
            mark.unlink(missing_ok=True)
