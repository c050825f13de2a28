"""Workers on this machine.

Each is one process, started on first need and served by one thread here. Unlike in a process pool, a worker that is
killed takes only its own job with it. It is a new interpreter, which never imports the user's main script.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import Future
from multiprocessing.connection import Connection, Pipe

from data_assets.engine.work import ATTEMPTS, Answer, Job, Needs, answer, lost_worker_error, stopped_error
from data_assets.machine import ONE_THREAD, collect_garbage_rarely, default_workers, gpus_to_use, visible_gpus
from data_assets.store.manifests import Part

_Waiting = queue.SimpleQueue[tuple[Job, Future[list[Part]]] | None]


def serve(descriptor: int) -> None:
    """A worker's whole life. Its standard input closes however the build ends."""
    connection, parent = Connection(descriptor), os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    collect_garbage_rarely()
    while True:
        try:
            job = connection.recv()
        except EOFError:
            return
        connection.send(answer(job))


def _exit_with(parent: int) -> None:
    os.read(parent, 1)
    os._exit(1)


class _Worker(threading.Thread):
    def __init__(self, waiting: _Waiting, environment: dict[str, str]) -> None:
        super().__init__(daemon=True)
        self.waiting, self._environment = waiting, environment
        self._process: subprocess.Popen[bytes] | None = None
        self._closed = False
        self._lock = threading.Lock()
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
                self._connection, theirs = Pipe()
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({theirs.fileno()})"],
                        stdin=subprocess.PIPE,
                        stdout=2,  # Standard output is for results, whatever a library prints.
                        pass_fds=[theirs.fileno()],
                        env=os.environ | self._environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
                    )

    def _end_process(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._process.communicate()
                self._connection.close()
                self._process = None

    def close(self) -> None:
        self._closed = True
        self._end_process()
        self.waiting.put(None)


class LocalWorkers:
    def __init__(self, cores: int | None, gpus: int | None) -> None:
        self._cores = cores or default_workers()
        self._gpus = [] if gpus == 0 else visible_gpus()[: gpus_to_use(gpus, len(visible_gpus()), "this machine")]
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
