"""The one seam between a build and where its work runs."""

from concurrent.futures import Future
from typing import Protocol

from data_assets.config.project import Compute
from data_assets.engine.work import Job
from data_assets.engine.workers.local import LocalWorkers
from data_assets.store.layout import Store
from data_assets.store.manifests import Part


class Workers(Protocol):
    slots: int  # How many jobs can run at once.

    def submit(self, job: Job) -> Future[list[Part]]:
        """Have `work.perform` run on the job. A job whose worker is lost is tried again."""

    def close(self) -> None:
        """End all work now. Futures that are not done fail."""


def start_workers(compute: Compute, store: Store, *, wants_gpu: bool = False, wants_numba: bool = False) -> Workers:
    if not compute.ray:
        return LocalWorkers(compute.workers, compute.gpus if wants_gpu else 0, with_numba=wants_numba)
    from data_assets.engine.workers.ray_connection import connect

    connect(compute.ray, store)
    from data_assets.engine.workers.on_ray import RayWorkers  # `connect` has explained a missing Ray by now.

    return RayWorkers(compute.gpus, wants_gpu)
