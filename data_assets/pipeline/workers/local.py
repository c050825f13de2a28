"""Workers on this machine.

Each is one process, started on first need and served by one thread here. Unlike in a process pool, a worker that is
killed takes only its own job with it.
"""

import multiprocessing
import os
import queue
import signal
import threading
from concurrent.futures import Future
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

from data_assets.pipeline.hardware import ONE_THREAD, gpus_to_use, visible_gpus
from data_assets.pipeline.work import ATTEMPTS, Answer, Job, Needs, answer, lost_worker_error, stopped_error
from data_assets.pipeline.workers.limits import default_workers
from data_assets.startup import collect_garbage_rarely, import_arrow_without_pandas
from data_assets.store.manifests import Part

_Waiting = queue.SimpleQueue[tuple[Job, Future[list[Part]]] | None]


def _serve(connection: Connection, environment: dict[str, str]) -> None:
    os.environ.update(environment)
    os.dup2(2, 1)  # Standard output is for results, whatever a library prints.
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    collect_garbage_rarely()
    import_arrow_without_pandas()
    while True:
        try:
            job = connection.recv()
        except EOFError:
            return
        connection.send(answer(job))


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


class _Worker(threading.Thread):
    def __init__(self, waiting: _Waiting, environment: dict[str, str]) -> None:
        super().__init__(daemon=True)
        self.waiting, self._environment = waiting, environment
        self._process: BaseProcess | None = None
        self._closed = False
        self._lock = threading.Lock()
        self.start()

    def run(self) -> None:
        # Ctrl-C is the build's to handle. A process inherits this mask, but starting the tracker would lift it.
        resource_tracker.ensure_running()
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        while entry := self.waiting.get():
            job, future = entry
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(self._perform(job))
                except Exception as error:
                    future.set_exception(error)
        self._end_process()

    def _perform(self, job: Job) -> list[Part]:
        for _ in range(ATTEMPTS):
            self._start_process()
            try:
                self._connection.send(job)
                outcome: Answer = self._connection.recv()
            except (EOFError, ConnectionError):
                self._end_process()
                continue
            if isinstance(outcome, RuntimeError):
                self._end_process()  # After a CUDA error, for one, a process fails all that it is given.
            if isinstance(outcome, Exception):
                raise outcome
            return outcome
        raise lost_worker_error()

    def _start_process(self) -> None:
        with self._lock:
            if self._closed:
                raise stopped_error()
            if self._process is None:
                context = multiprocessing.get_context("spawn")
                self._connection, theirs = context.Pipe()
                self._process = context.Process(target=_serve, args=(theirs, self._environment))
                self._process.start()
                theirs.close()

    def _end_process(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._process.join()
                self._process = None

    def close(self) -> None:
        self._closed = True
        self._end_process()
        self.waiting.put(None)


class LocalWorkers:
    def __init__(self, cores: int | None, gpus: int | None) -> None:
        self._cores = cores or default_workers()
        self._gpus = visible_gpus()[: gpus_to_use(gpus, len(visible_gpus()), "this machine")]
        self.slots = max(self._cores, len(self._gpus))
        self._waiting: dict[Needs, _Waiting] = {}
        self._workers: list[_Worker] = []
        self._closed = False
        self._lock = threading.Lock()

    def _environments(self, needs: Needs) -> list[dict[str, str]]:
        if needs == "gpu":
            return [{"CUDA_VISIBLE_DEVICES": gpu} for gpu in self._gpus]
        threads, processes = (1, self._cores) if needs == "core" else (self._cores, 1)
        return [dict.fromkeys(ONE_THREAD, str(threads)) | {"CUDA_VISIBLE_DEVICES": ""}] * processes

    def submit(self, job: Job) -> Future[list[Part]]:
        needs = job.needs(has_gpu=bool(self._gpus))
        future: Future[list[Part]] = Future()
        with self._lock:
            if self._closed:
                raise stopped_error()
            if needs not in self._waiting:
                self._waiting[needs] = queue.SimpleQueue()
                self._workers += [_Worker(self._waiting[needs], each) for each in self._environments(needs)]
            self._waiting[needs].put((job, future))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for worker in self._workers:
            worker.close()
