"""Workers on a Ray cluster: tasks for the processors, and one actor for each GPU, which keeps its model loaded."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

import ray

from data_assets.engine.work import ATTEMPTS, Answer, Job, answer, lost_worker_error, stopped_error
from data_assets.engine.workers.ray_connection import node_check
from data_assets.errors import UserError
from data_assets.machine import ONE_THREAD, gpus_to_use
from data_assets.store.layout import MARKER_NAME
from data_assets.store.manifests import Part

# An autoscaler adds nodes for the tasks that wait, so even a cluster with no workers yet is given this many slots.
_LEAST_SLOTS = 32
_RESOURCES_SECONDS = 1


def _answer_on_node(check: Callable[[], str | None], job: Job) -> Answer:
    # Again for every job, since nodes join a running cluster.
    if complaint := check():
        return UserError(f"the Ray node {socket.gethostname()} {complaint}")
    return answer(job)


class _GpuWorker:
    def ready(self) -> None:
        pass

    def answer(self, check: Callable[[], str | None], job: Job) -> Answer:
        return _answer_on_node(check, job)


class RayWorkers:
    def __init__(self, gpus: int | None, wants_gpu: bool) -> None:
        self._follow_cluster()
        try:
            self._gpus = gpus_to_use(gpus, self._gpus_present, "the Ray cluster")
            if wants_gpu and gpus is None and not self._gpus_present:
                raise UserError(
                    "the config calls for a GPU and the Ray cluster has none. For CPUs, set compute.gpus to 0."
                )
        except UserError:
            ray.shutdown()
            raise
        self._takes_all_gpus = gpus is None
        self._task: Any = ray.remote(max_retries=ATTEMPTS - 1)(_answer_on_node)
        self._gpu_jobs: queue.SimpleQueue[tuple[Job, Future[list[Part]], int] | None] = queue.SimpleQueue()
        self._gpu_threads: list[threading.Thread] = []
        self._open: set[Future[list[Part]]] = set()
        self._closed = False
        self._lock = threading.Lock()

    def _follow_cluster(self) -> None:
        """A build keeps more jobs in flight than there are slots, so a cluster that can grow goes on growing."""
        resources, self._counted = ray.cluster_resources(), time.monotonic()
        self._gpus_present = int(resources.get("GPU", 0))
        self.slots = max(int(resources.get("CPU", 0)), self._gpus_present, _LEAST_SLOTS)

    def submit(self, job: Job) -> Future[list[Part]]:
        future: Future[list[Part]] = Future()
        with self._lock:
            if self._closed:
                raise stopped_error()
            if time.monotonic() - self._counted > _RESOURCES_SECONDS:
                self._follow_cluster()
            self._open.add(future)
            future.add_done_callback(self._open.discard)
            needs = job.needs(has_gpu=self._gpus > 0)
            if needs == "gpu":
                self._gpu_jobs.put((job, future, 1))
                self._start_gpu_threads()
            else:
                task = self._task if needs == "core" else self._task.options(**_whole_node())
                result = task.remote(node_check(job.root / MARKER_NAME), job).future()
                result.add_done_callback(partial(_relay, future))
        return future

    def _start_gpu_threads(self) -> None:
        wanted = self._gpus
        if self._takes_all_gpus:
            # While jobs wait, so do actors: they ask an autoscaler for GPUs, and take those that join.
            wanted = max(wanted, min(2 * self._gpus_present, self._gpu_jobs.qsize()))
        while len(self._gpu_threads) < wanted:
            self._gpu_threads.append(threading.Thread(target=self._serve_gpu, daemon=True))
            self._gpu_threads[-1].start()

    def _serve_gpu(self) -> None:
        # An actor takes jobs only once it is up, so none waits on a GPU that is busy or gone.
        while True:
            with self._lock:  # After `shutdown`, any call into Ray would start a cluster.
                if self._closed:
                    return
                actor: Any = ray.remote(num_gpus=1, num_cpus=0)(_GpuWorker).remote()
                started = actor.ready.remote().future()
            if started.exception() is None:
                self._feed(actor)

    def _feed(self, actor: Any) -> None:
        while entry := self._gpu_jobs.get():
            job, future, attempt = entry
            with self._lock:
                if self._closed:
                    return
                result = actor.answer.remote(node_check(job.root / MARKER_NAME), job).future()
            if result.exception() and attempt < ATTEMPTS:
                self._gpu_jobs.put((job, future, attempt + 1))
            else:
                _relay(future, result)
            if result.exception():
                return
            if isinstance(result.result(), RuntimeError):  # After a CUDA error, a process fails all that it is given.
                with self._lock:
                    if not self._closed:
                        ray.kill(actor)
                return

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for future in list(self._open):
            _resolve(future, stopped_error())
        for _ in self._gpu_threads:
            self._gpu_jobs.put(None)
        ray.shutdown()  # Ends this driver's tasks and actors, and leaves the cluster running.


def _whole_node() -> dict[str, Any]:
    # The smallest node's worth, which still fits when larger ones are lost.
    cores = min((int(n["Resources"]["CPU"]) for n in ray.nodes() if n["Alive"] and "CPU" in n["Resources"]), default=1)
    return {"num_cpus": cores, "runtime_env": {"env_vars": dict.fromkeys(ONE_THREAD, str(cores))}}


def _relay(future: Future[list[Part]], result: Future[Answer]) -> None:
    if error := result.exception():
        _resolve(future, lost_worker_error(f"Ray says: {error}"))
    else:
        _resolve(future, result.result())


def _resolve(future: Future[list[Part]], outcome: Answer) -> None:
    with suppress(InvalidStateError):  # Cancelled, or failed by `close`.
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)
