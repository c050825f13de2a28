"""A project in a temporary folder, driven as a user would or straight through the engine."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import yaml

from data_assets import open_store
from data_assets.engine.build import Build
from data_assets.engine.plan import make_plan, retire_leftovers
from data_assets.engine.work import perform
from data_assets.engine.workers import start_workers
from data_assets.graph import open_project
from tests.support.text import jsonl

COMMAND = [sys.executable, "-m", "data_assets"]


class InProcessWorkers:
    """Real work with no process to start, which keeps the suite quick."""

    slots = 1

    def __init__(self, *_, **__):
        self._thread = ThreadPoolExecutor(1)

    def submit(self, job):
        return self._thread.submit(perform, job)

    def close(self):
        self._thread.shutdown(cancel_futures=True)


class Workspace:
    def __init__(self, root):
        self.root = root
        self.file = root / "data_assets.yaml"
        self.config = {}

    def write(self, name, content):
        """Content is bytes, text, or a list of rows for a JSON Lines file."""
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            jsonl(content) if isinstance(content, list) else content.encode() if isinstance(content, str) else content
        )
        return path

    def configure(self, **sections):
        self.config |= sections
        self.write(self.file.name, yaml.safe_dump(self.config, sort_keys=False))
        return self

    @property
    def project(self):
        return open_project(self.file)

    @property
    def store(self):
        return self.project.store

    def try_build(self, *assets, partitions=(), retrain=False, processes=False):
        """Each node's outcome, by names such as `chunks[python]`."""
        project = self.project
        targets = project.nodes(assets, partitions)
        for node in targets:
            if retrain and project.is_fitted(node.asset):
                project.request_retraining(node)
        with (
            mock.patch("data_assets.engine.build.start_workers", start_workers if processes else InProcessWorkers),
            Build(project, make_plan(project, targets)) as build,
        ):
            outcomes = {str(outcome.node): outcome for outcome in build}
        retire_leftovers(project)
        return outcomes

    def build(self, *assets, **options):
        outcomes = self.try_build(*assets, **options)
        failed = [f"{name}: {o.state.reason}" for name, o in outcomes.items() if o.state.condition == "failed"]
        assert not failed, "\n".join(failed)
        return outcomes

    def states(self):
        project = self.project
        return {str(node): state for node, state in make_plan(project, project.nodes()).states.items()}

    def open(self):
        return open_store(self.file)

    def sql(self, query, **options):
        return self.open().sql(query, **options).to_pylist()

    def column(self, query, **options):
        return self.open().sql(query, **options).column(0).to_pylist()

    def run(self, *arguments, check=True):
        result = subprocess.run([*COMMAND, *arguments], cwd=self.root, capture_output=True, text=True, timeout=600)
        assert "Traceback" not in result.stderr, result.stderr
        assert not check or result.returncode == 0, result.stderr
        return result


def work_done(outcomes):
    """How many units each node ran, for those that ran any."""
    return {name: o.cost.units_run for name, o in outcomes.items() if o.cost and o.cost.units_run}
