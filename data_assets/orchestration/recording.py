"""`data-assets build` as one Dagster run. The engine does the work, and the run records each result as it comes.

The run has a thread of its own. So Dagster takes over no signal, and the build's progress does not wait for it.
"""

import queue
import threading
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, wait

import dagster as dg

from data_assets.orchestration.events import Event, Reporter
from data_assets.orchestration.liveness import alive
from data_assets.orchestration.opening import open_instance
from data_assets.orchestration.steps import raise_failures, step_errors
from data_assets.pipeline.build import Outcome
from data_assets.pipeline.project import Project

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
_CANCEL_SECONDS = 2


def record_build(project: Project, outcomes: Iterable[Outcome]) -> None:
    waiting: queue.SimpleQueue[Outcome | None] = queue.SimpleQueue()
    cancelled = threading.Event()
    recorded: Future[None] = Future()

    def record() -> None:
        try:
            _run(project, iter(waiting.get, None), cancelled)
            recorded.set_result(None)
        except Exception as error:
            recorded.set_exception(error)

    threading.Thread(target=record, daemon=True).start()
    try:
        for outcome in outcomes:
            waiting.put(outcome)
        waiting.put(None)
        recorded.result()
    except BaseException:
        cancelled.set()  # What goes unrecorded is not in the ledger, so the next run makes up for it.
        waiting.put(None)
        wait([recorded], _CANCEL_SECONDS)
        raise


def _run(project: Project, outcomes: Iterable[Outcome], cancelled: threading.Event) -> None:
    @dg.op(out={})
    def build(context: dg.OpExecutionContext) -> Iterator[Event]:
        reporter, seen = Reporter(project, context.instance), []
        for outcome in outcomes:
            if cancelled.is_set():
                break
            yield from reporter.events(outcome)
            seen.append(outcome)
        if cancelled.is_set():
            context.instance.report_run_canceling(context.run, "The command was interrupted.")
            raise KeyboardInterrupt
        yield from reporter.finish()
        with step_errors(None):
            raise_failures(seen)

    @dg.job(name="command_line_build")
    def job() -> None:
        build()

    run_id = str(uuid.uuid4())
    with open_instance(project) as instance, alive(instance, run_id):
        result = job.execute_in_process(_QUIET, instance=instance, raise_on_error=False, run_id=run_id)
        for event in result.get_step_failure_events():
            if not event.step_failure_data.user_failure_data:
                raise OSError(event.step_failure_data.error_display_string)
