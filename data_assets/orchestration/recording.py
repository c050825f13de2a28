"""`data-assets build` as one run in the store's own instance. The engine does the work, and the run records it.

The run has a thread of its own. So Dagster takes over no signal, and the build's progress does not wait for it.
"""

import errno
import os
import queue
import shutil
import sqlite3
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager
from pathlib import Path

import dagster as dg
import sqlalchemy
from sqlalchemy.exc import SQLAlchemyError

from data_assets.dagster_home import prepare_home
from data_assets.engine.build import Outcome, drain
from data_assets.engine.project import Project
from data_assets.engine.work import explain_os_error
from data_assets.errors import UserError
from data_assets.orchestration import runs
from data_assets.orchestration.events import Reporter
from data_assets.orchestration.names import COMMAND_LINE_JOB, GPU_POOL, Names
from data_assets.store.durable import write_atomically
from data_assets.store.layout import Store

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCEL_SECONDS = 2
_PROGRESS_SECONDS = 1
_DATABASES = ("history/runs.db", "history/runs/index.db", "schedules/schedules.db")
_MEMORY = "/dev/shm"
_NEARLY_FULL_BYTES = 4 << 20


@contextmanager
def open_instance(project: Project) -> Iterator[dg.DagsterInstance]:
    """With its partitions up to date, and no dead run in progress. An error in its files is one message."""
    try:
        home = prepare_home(project.store)
        with project.store.lock("dagster"):
            _create_databases(home)
            instance = dg.DagsterInstance.from_config(str(home))
            Names(project.config.file).sync_partitions(instance, project)
            if GPU_POOL not in instance.event_log_storage.get_concurrency_keys():
                # The queue would make the pool on first meeting it, and then let all that waited through.
                instance.event_log_storage.initialize_concurrency_limit_to_default(GPU_POOL)
        with instance, _held_open(home / _DATABASES[1]):
            runs.fail_dead_runs(project.store, instance)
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


@contextmanager
def _held_open(database: Path) -> Iterator[None]:
    """Dagster connects anew for each event, and SQLite checkpoints its log whenever the last connection closes."""
    if not database.exists():  # The instance has other storage.
        yield
        return
    with closing(sqlite3.connect(database, timeout=30, check_same_thread=False)) as connection:
        connection.execute("PRAGMA schema_version").fetchall()
        yield


def _explain(error: Exception, store: Store) -> str:
    if shutil.disk_usage(store.root).free < _NEARLY_FULL_BYTES:  # SQLite may call that an I/O error.
        return explain_os_error(OSError(errno.ENOSPC, ""), store)
    return (
        f"Dagster cannot keep its records: {str(getattr(error, 'orig', error)).strip()}\n"
        f"If {store.dagster_home} is damaged, delete it. That loses the history of runs, and no data."
    )


@sqlalchemy.event.listens_for(sqlalchemy.Pool, "connect")
def _sync_at_checkpoints(connection: object, _: object) -> None:
    """Spare the recorder two syncs for each event. A power cut may lose the last ones, which `upkeep` sends again."""
    if isinstance(threading.current_thread(), _Recorder) and isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = NORMAL")


def record_build(
    project: Project, outcomes: Iterable[Outcome], progress: Callable[[int, int], None] = lambda *_: None
) -> None:
    """If the records lag behind the build, `progress` is told how many materializations are stored, and of how many."""
    recorder, built = _Recorder(project), 0
    recorder.start()
    try:
        for outcome in outcomes:
            recorder.waiting.put(outcome)
            built += bool(outcome.cost)
        recorder.waiting.put(None)
        while not wait([recorder.result], _PROGRESS_SECONDS).done:
            progress(min(recorder.stored, built), built)
        recorder.result.result()
    except BaseException:
        recorder.cancelled.set()  # The next run, or the `upkeep` sensor, makes up for what goes unrecorded.
        recorder.waiting.put(None)
        wait([recorder.result], _CANCEL_SECONDS)
        raise


class _Recorder(threading.Thread):
    def __init__(self, project: Project) -> None:
        super().__init__(daemon=True)
        self.waiting: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()
        self.cancelled = threading.Event()
        self.result: Future[None] = Future()
        self.stored = 0
        self._project = project

    def run(self) -> None:
        try:
            self._execute_job()
            self.result.set_result(None)
        except Exception as error:
            self.result.set_exception(error)

    def _execute_job(self) -> None:
        project, run_id = self._project, str(uuid.uuid4())

        @dg.op(out={})
        def build(context: dg.OpExecutionContext) -> Iterator[runs.Event]:
            try:
                with _held_open(project.store.dagster_home / f"history/runs/{run_id}.db"):
                    yield from self._events(context)
            except UserError as error:
                raise dg.Failure(str(error)) from None

        @dg.job(name=COMMAND_LINE_JOB)
        def job() -> None:
            build()

        with open_instance(project) as instance, runs.alive(project.store, run_id):
            result = job.execute_in_process(_QUIET, instance=instance, raise_on_error=False, run_id=run_id)
            for event in result.get_step_failure_events():
                if not event.step_failure_data.user_failure_data:
                    raise OSError(event.step_failure_data.error_display_string)

    def _events(self, context: dg.OpExecutionContext) -> Iterator[runs.Event]:
        def stop_if_cancelled() -> None:
            if self.cancelled.is_set():
                context.instance.report_run_canceling(context.run, "The command was interrupted.")
                raise KeyboardInterrupt

        def batches() -> Iterator[list[Outcome]]:
            yield from drain(self.waiting)
            stop_if_cancelled()

        reporter = Reporter(Names(self._project.config.file), self._project, context.instance)
        for event in runs.report(reporter, self._project, batches()):
            stop_if_cancelled()
            yield event
            self.stored += isinstance(event, dg.AssetMaterialization)
