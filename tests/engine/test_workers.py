"""Local workers, as real processes."""

import os
import signal
from contextlib import closing

import numpy as np
import psutil
import pyarrow as pa
import pytest

from data_assets.engine.work import Job, Unit
from data_assets.engine.workers.local import LocalWorkers
from data_assets.errors import OutOfMemoryError
from data_assets.store.manifests import Part
from data_assets.store.refs import Node


def describe(_):
    facts = {"pid": os.getpid(), "server": os.getppid(), "threads": pa.cpu_count(), "drawn": np.random.random()}
    return [Part(report=facts)]


def die(_):
    os.kill(os.getpid(), signal.SIGKILL)


def test_forked_workers_differ_recover_and_end(tmp_path):
    def run(key, work, needs="core"):
        return workers.submit(Job(tmp_path, Node("x"), Unit(key, work, needs=needs))).result()[0].report

    with closing(LocalWorkers(3, 0)) as workers:
        core, machine = run("aa", describe), run("bb", describe, "machine")
        assert (core["threads"], machine["threads"]) == (1, 3)
        assert core["drawn"] != machine["drawn"]
        with pytest.raises(OutOfMemoryError, match="died 3 times"):
            run("cc", die, "machine")
        assert run("dd", describe, "machine")["server"] == core["server"]
        os.kill(core["server"], signal.SIGKILL)
        psutil.wait_procs([p for p in psutil.process_iter() if p.pid == core["pid"]], 2)
        last = run("ee", describe)
        assert last["server"] != core["server"]
    assert not any(map(psutil.pid_exists, [last["pid"], last["server"]]))
