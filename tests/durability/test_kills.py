"""`KILLS=100 pytest tests/durability/test_kills.py`, or `make test-kills`, runs the long form."""

import os
import random
import shutil
import signal
import time
from contextlib import suppress
from functools import cache

import pytest

from tests.support.disturbance import Scenario, start_build

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scenarios(tmp_path_factory):
    return cache(lambda first: Scenario(tmp_path_factory.mktemp("scenario"), first))


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILLS", "4"))))
def test_a_killed_build_leaves_old_or_new_and_the_next_finishes_it(scenarios, tmp_path, seed):
    scenario, rng = scenarios(seed % 4 == 3), random.Random(seed)
    latest = scenario.seconds
    while True:
        workspace = scenario.copy(tmp_path / "project")
        build = start_build(workspace)
        time.sleep(latest := latest * rng.uniform(0.1, 1))
        with suppress(ProcessLookupError):
            # Half the time the workers are left to notice for themselves.
            (os.killpg if seed % 2 else os.kill)(build.pid, signal.SIGKILL)
        build.communicate(timeout=60)  # Returns once every process that shares its pipes has gone.
        if build.returncode == -signal.SIGKILL:
            break
        shutil.rmtree(workspace.root)  # It had finished, so try an earlier moment.
    scenario.assert_recovers(workspace)
    shutil.rmtree(workspace.root)
