import os
import re
import signal
import subprocess
import time

import pytest

from tests.support.disturbance import Scenario, receipts, start_build, wait_for
from tests.support.namespace import NoNamespaceError, namespace
from tests.support.text import prose

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return Scenario(tmp_path_factory.mktemp("scenario"))


@pytest.fixture
def project(scenario, tmp_path):
    return scenario.copy(tmp_path / "project")


def start_until_midway(project):
    before = len(receipts(project))
    build = start_build(project)
    wait_for(lambda: len(receipts(project)) > before + 2, build)
    return build


def workers_of(build):
    """With the server that they are forked from, which comes first."""
    return [child for child in build.children(recursive=True) if "import serve" in " ".join(child.cmdline())]


def start_until_a_worker_starts(project):
    build = start_build(project)
    wait_for(lambda: workers_of(build), build)
    time.sleep(0.1)
    return build


@pytest.mark.parametrize("start", [start_until_a_worker_starts, start_until_midway])
def test_ctrl_c(scenario, project, start):
    build = start(project)
    os.killpg(build.pid, signal.SIGINT)
    errors = build.communicate(timeout=60)[1]
    assert build.returncode == 130 and "Traceback" not in errors, errors
    scenario.assert_recovers(project)


@pytest.mark.parametrize("killed", [slice(1, None), slice(1)], ids=["the workers", "their server"])
def test_a_killed_worker_costs_only_its_chunk(scenario, project, killed):
    build = start_until_midway(project)
    finished = receipts(project)
    for worker in workers_of(build)[killed]:
        worker.kill()
    errors = build.communicate(timeout=300)[1]
    assert build.returncode == 0, errors
    assert finished.items() <= receipts(project).items()
    scenario.assert_finished(project)


def test_two_builds_at_once_share_the_work(scenario, project):
    builds = [start_build(project), start_build(project)]
    while any(build.poll() is None for build in builds):
        scenario.assert_old_or_new(project)
    logs = "".join("".join(build.communicate()) for build in builds)
    assert [build.returncode for build in builds] == [0, 0], logs
    assert sum(map(int, re.findall(r"^shards/bpe +\d fresh +(\d)  ", logs, re.MULTILINE))) == 2, logs
    scenario.assert_finished(project)


def test_a_source_that_changes_between_listing_and_reading(scenario, project):
    path = project.root / "prose/0.jsonl"
    final = path.read_bytes()
    project.write("prose/0.jsonl", prose(3500, seed=99))
    with project.store.lock("chunks/prose"):  # Holds the build back until the file has been listed and changed.
        listed = project.states()["raw[prose]"].manifest.id
        build = start_build(project)
        wait_for(lambda: project.states()["raw[prose]"].manifest.id != listed, build)
        path.write_bytes(final)
    errors = build.communicate(timeout=300)[1]
    assert build.returncode == 1 and "0.jsonl changed" in errors, errors
    scenario.assert_recovers(project)


@pytest.mark.parametrize("room_kb", [0, 600, 12_000])
def test_a_full_disk(scenario, project, room_kb):
    store, spare = project.store.root, project.root / "spare"
    store.rename(spare)
    store.mkdir()
    try:
        with namespace() as enter:

            def shell(script):
                subprocess.run([*enter, "sh", "-ec", script, "sh", store, spare], check=True)

            shell('mount -t tmpfs none "$1"; cp -a "$2/." "$1"')
            shell(f'mount -o remount,size=$(($(df -k --output=used "$1" | tail -1) + {room_kb}))k "$1"')
            build = start_build(project, enter)
            errors = build.communicate(timeout=300)[1]
            shell('rm -r "$2"; cp -a "$1" "$2"')
    except NoNamespaceError as error:
        pytest.skip(str(error))
    store.rmdir()
    spare.rename(store)
    assert build.returncode == 1 and "Traceback" not in errors, errors
    assert "is full" in errors
    scenario.assert_recovers(project)
