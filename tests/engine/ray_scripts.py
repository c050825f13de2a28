"""Drivers for `test_ray`, which run inside the cluster's network namespace."""

import os
import sys
import time
from functools import partial
from pathlib import Path
from unittest import mock

from data_assets.config.project import Compute
from data_assets.engine.context import Context
from data_assets.engine.work import Job, Unit
from data_assets.engine.workers import start_workers
from data_assets.errors import UserError
from data_assets.store.hashing import digest
from data_assets.store.layout import Store
from data_assets.store.manifests import Part
from data_assets.store.refs import Node
from tests.support.cluster import ADDRESS


def connect():
    import ray

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])  # Nodes need not find the tests.
    store = Store(Path(os.environ["STORE"]))
    return store, start_workers(Compute(ray=ADDRESS), store)


def report(number):
    print(f"result {number}", flush=True)


def job(store, name, work, needs="gpu"):
    return Job(store.root, Node("test"), Unit(digest(name), work, needs=needs))


def process_id(task):
    return [Part({}, {"id": os.getpid()})]


def fail(error, task):
    raise error


def actor_ids():
    store, workers = connect()
    for number, error in enumerate([UserError("refused"), RuntimeError("CUDA error: illegal memory access"), None]):
        report(workers.submit(job(store, number, process_id)).result()[0].counts["id"])
        if error:
            assert str(error) in str(workers.submit(job(store, str(error), partial(fail, error))).exception())
    workers.close()


def hold(task):
    (task.store.scratch / f"held-by-{os.getpid()}").touch()
    time.sleep(120)


def growth():
    store, workers = connect()
    submitted, submit = [], workers.submit
    workers.submit = lambda each: submitted.append(each) or submit(each)
    context = Context(store, Node("test"), None, {}, [], [], {}, workers, lambda *_: None)
    next(context._dispatch([job(store, n, process_id, "core") for n in range(200)]))
    for number in range(4):
        submit(job(store, f"hold {number}", hold))
    report(len(submitted))
    deadline = time.monotonic() + 100
    while len(held := list(store.scratch.glob("held-by-*"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    report(len(held))
    with mock.patch("ray.cluster_resources", return_value={"CPU": 400}):  # A real node this large would not fit here.
        time.sleep(1.1)
        submit(job(store, "last", process_id, "core"))
    report(workers.slots)
    workers.close()
