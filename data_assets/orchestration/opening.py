"""Opening a store's Dagster instance from the command line."""

import errno
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import SQLAlchemyError

from data_assets.errors import UserError
from data_assets.orchestration.home import prepare_home
from data_assets.orchestration.liveness import fail_dead_runs
from data_assets.orchestration.partitions import sync_partitions
from data_assets.orchestration.steps import GPU_POOL
from data_assets.pipeline.project import Project
from data_assets.pipeline.work import explain_os_error
from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store

_DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
_MEMORY = "/dev/shm"
_NEARLY_FULL_BYTES = 4 << 20


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    """With its partitions up to date, and no dead run in progress. A fault of its files is one message."""
    try:
        home = prepare_home(project.store)
        with project.store.lock("dagster"):
            _create_databases(home)
            instance = dg.DagsterInstance.from_config(str(home))
            sync_partitions(instance, project)
            if GPU_POOL not in instance.event_log_storage.get_concurrency_keys():
                # The queue would make the pool on first meeting it, and then let all that waited through.
                instance.event_log_storage.initialize_concurrency_limit_to_default(GPU_POOL)
        with instance:
            fail_dead_runs(instance)
            yield instance
    except (SQLAlchemyError, sqlite3.Error, OSError) as error:
        raise UserError(_explain(error, project.store)) from None
    except dg.DagsterInvalidConfigError as error:
        raise UserError(f"{project.store.dagster_home / 'dagster.yaml'}: {error}") from None


def _create_databases(home: Path) -> None:
    """Dagster makes them a table at a time, with a sync each, and a kill leaves half of one. So it does that aside."""
    if missing := [name for name in _DATABASES if not (home / name).exists()]:
        with tempfile.TemporaryDirectory(dir=_MEMORY if os.access(_MEMORY, os.W_OK) else None) as draft:
            Path(draft, "dagster.yaml").touch()
            dg.DagsterInstance.from_config(draft).dispose()
            for name in missing:
                write_atomically(home / name, Path(draft, name).read_bytes())


def _explain(error: Exception, store: Store) -> str:
    if shutil.disk_usage(store.root).free < _NEARLY_FULL_BYTES:  # SQLite may call that an I/O error.
        return explain_os_error(OSError(errno.ENOSPC, ""), store)
    return (
        f"Dagster cannot keep its records: {str(getattr(error, 'orig', error)).strip()}\n"
        f"If {store.dagster_home} is damaged, delete it. That loses the history of runs, and no data."
    )
