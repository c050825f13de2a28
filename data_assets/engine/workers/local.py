"""Workers on this machine.

Each is one process, forked on first need and served by one thread here. Unlike in a process pool, a worker that is
killed takes only its own job with it.
"""

import os
import queue
import signal
import threading
from concurrent.futures import Future
from multiprocessing.connection import Connection

from data_assets.engine.work import ATTEMPTS, Answer, Job, Needs, lost_worker_error, stopped_error
from data_assets.engine.workers.fork_server import Environment, ForkServer
from data_assets.machine import ONE_THREAD, default_workers, gpus_to_use, visible_gpus
from data_assets.store.manifests import Part

_Waiting = queue.SimpleQueue[tuple[Job, Future[list[Part]]] | None]


class _Worker(threading.Thread):
    def __init__(self, server: ForkServer, waiting: _Waiting, environment: Environment) -> None:
        super().__init__(daemon=True)
        self._server, self.waiting, self._environment = server, waiting, environment
        self._connection: Connection | None = None
        self.start()

    def run(self) -> None:
        # Ctrl-C is the build's to handle, and a process inherits this mask.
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
            try:
                self._connection = self._connection or self._server.fork(self._environment)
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

    def _end_process(self) -> None:
        if self._connection:
            self._server.end(self._connection)
            self._connection = None


class LocalWorkers:
    def __init__(self, cores: int | None, gpus: int | None, *, with_numba: bool = False) -> None:
        self._cores = cores or default_workers()
        self._gpus = [] if gpus == 0 else visible_gpus()[: gpus_to_use(gpus, len(visible_gpus()), "this machine")]
        self.slots = max(self._cores, len(self._gpus))
        self._waiting: dict[Needs, _Waiting] = {}
        self._workers: list[_Worker] = []
        self._server = ForkServer(with_numba=with_numba)
        self._closed = False
        self._lock = threading.Lock()

    def _environments(self, needs: Needs) -> list[Environment]:
        if needs == "gpu":
            own: Environment = {name: os.environ.get(name) for name in ONE_THREAD}
            return [own | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in self._gpus]
        threads, processes = (1, self._cores) if needs == "core" else (self._cores, 1)
        return [{**dict.fromkeys(ONE_THREAD, str(threads)), "CUDA_VISIBLE_DEVICES": ""}] * processes

    def submit(self, job: Job) -> Future[list[Part]]:
        needs = job.needs(has_gpu=bool(self._gpus))
        future: Future[list[Part]] = Future()
        with self._lock:
            if self._closed:
                raise stopped_error()
            if needs not in self._waiting:
                self._waiting[needs] = queue.SimpleQueue()
                self._workers += [_Worker(self._server, self._waiting[needs], e) for e in self._environments(needs)]
            self._waiting[needs].put((job, future))
        return future

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._server.close()
        for worker in self._workers:
            worker.waiting.put(None)
