"""A build from old data to new that something disturbs, and what must hold afterwards."""

import os
import shutil
import subprocess
import time
from contextlib import suppress

import psutil

from data_assets.store.maintenance import verify
from tests.support.text import code, prose
from tests.support.workspace import COMMAND, Workspace

_COLUMNS = {"documents": "text", "shards": "input_ids", "entropies": "entropies", "patches": "patch_lengths"}


def data_versions(workspace):
    return {name: state.manifest.data_version for name, state in workspace.states().items()}


def contents(workspace):
    """What a reader sees: a hash of each view in each partition."""
    if not workspace.store.exists():
        return {}
    return {
        (view, row["partition"]): row["hash"]
        for view, column in _COLUMNS.items()
        for row in workspace.sql(f"SELECT partition, sum(hash(id, {column})) AS hash FROM {view} GROUP BY ALL")
    }


def wait_for(condition, process):
    deadline = time.monotonic() + 300
    while True:
        with suppress(psutil.Error):
            if result := condition():
                return result
        assert process.poll() is None, f"the build ended first: {process.communicate()[1]}"
        assert time.monotonic() < deadline
        time.sleep(0.005)


def start_build(workspace, enter=()):
    command = [*enter, *COMMAND, "build", "-c", workspace.file]
    return psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, start_new_session=True)


def receipts(workspace):
    """A receipt that is written again gets a new time."""
    return {path: os.stat(path).st_mtime_ns for path in workspace.store.receipts.folder.glob("*/*.json")}


class Scenario:
    """With `first`, the disturbed build starts from no store, and so has to fit."""

    def __init__(self, root, first=False):
        self._start = start = Workspace(root / "start")
        start.configure(
            sources={"code": {"path": "code"}, "prose": {"path": "prose"}},
            tokenizers={"bpe": {"vocab_size": 400}},
            compute={"workers": 2},
        )
        start.write("code/a.jsonl", code(100))
        start.write("prose/a.jsonl", prose(100))
        if not first:
            start.run("build")
        self.old = contents(start)
        start.write("code/a.jsonl", code(100, seed=1))
        for index in range(4):
            start.write(f"prose/{index}.jsonl", prose(3500, seed=index))

        undisturbed = self.copy(root / "undisturbed")
        started = time.monotonic()
        undisturbed.run("build")
        self.seconds = time.monotonic() - started
        self.new, self._versions = contents(undisturbed), data_versions(undisturbed)

    def copy(self, root):
        shutil.copytree(self._start.root, root, dirs_exist_ok=True)
        workspace = Workspace(root)
        workspace.config = dict(self._start.config)
        return workspace

    def assert_old_or_new(self, workspace):
        seen = contents(workspace)
        for key, new in self.new.items():
            assert seen.get(key) in (self.old.get(key), new), key

    def assert_finished(self, workspace):
        assert data_versions(workspace) == self._versions
        assert verify(workspace.store)[1] == []

    def assert_recovers(self, workspace):
        self.assert_old_or_new(workspace)
        finished = receipts(workspace)
        workspace.run("build")
        assert finished.items() <= receipts(workspace).items(), "finished work was done again"
        self.assert_finished(workspace)
