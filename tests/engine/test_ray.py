import os
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import data_assets
from tests.support import cluster as ray_cluster
from tests.support.disturbance import data_versions, wait_for
from tests.support.namespace import NoNamespaceError
from tests.support.text import prose
from tests.support.workspace import COMMAND, Workspace

ROOT = Path(__file__).parents[2]
TINY_TRANSFORMER = {"model": "transformer", "size": "tiny", "steps": 2}


@pytest.fixture(scope="module")
def cluster():
    """A head with one core. Tests add nodes, and take them away again."""
    pytest.importorskip("ray")
    try:
        with ray_cluster.cluster() as started:
            started.add_node()
            yield started
    except NoNamespaceError as error:
        pytest.skip(f"Ray may only be started where it has no network: {error}")


@pytest.fixture
def add_node(cluster):
    yield cluster.add_node
    for node in cluster.nodes[1:]:
        cluster.kill(node)


def start_build(cluster, workspace, *arguments, **compute):
    workspace.configure(compute={"ray": ray_cluster.ADDRESS, **compute})
    command = [*cluster.enter, *COMMAND, "build", "-c", workspace.file, *arguments]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def results_of(cluster, workspace, name):
    """The numbers that one of `ray_scripts` reports, as they come. Ray prints notices among them."""
    command = [*cluster.enter, sys.executable, "-c", f"from tests.engine.ray_scripts import {name}; {name}()"]
    environment = os.environ | {"STORE": str(workspace.store.root)}
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True) as script:
        yield from (int(line.split()[1]) for line in script.stdout if line.startswith("result "))


def refusal(build):
    errors = build.communicate(timeout=300)[1]
    assert build.returncode == 1 and "Traceback" not in errors, errors
    return errors


def test_a_cluster_that_does_not_answer_is_named(small):
    pytest.importorskip("ray")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        small.configure(compute={"ray": f"127.0.0.1:{unused.getsockname()[1]}"})
        assert "no Ray cluster answers at 127.0.0.1" in small.run("build", check=False).stderr


def test_an_address_that_would_start_a_cluster_is_refused(small):
    assert "compute.ray" in small.configure(compute={"ray": "local"}).run("status", check=False).stderr


@pytest.mark.slow
def test_gpus_that_the_cluster_lacks_fail_early(cluster, small):
    assert "compute.gpus is 2, but the Ray cluster has none" in refusal(start_build(cluster, small, gpus=2))
    small.configure(entropy=TINY_TRANSFORMER)
    assert "the Ray cluster has none" in refusal(start_build(cluster, small))
    assert not small.store.refs.all()


@pytest.mark.slow
def test_an_error_on_a_node_reaches_the_user(cluster, small):
    small.write("code/cut.jsonl.gz", b"\x1f\x8b\x08\x00")
    assert "cut.jsonl.gz" in refusal(start_build(cluster, small, "--select", "chunks"))
    assert small.states()["chunks[prose]"].condition == "fresh"


@pytest.mark.slow
def test_a_cluster_is_asked_for_more_than_it_has_and_new_nodes_are_used(cluster, add_node, small):
    small.build("raw")
    add_node(cpus=0, gpus=1)
    results = results_of(cluster, small, "growth")
    assert next(results) >= 64  # Jobs in flight, on one core.
    add_node(cpus=0, gpus=1)
    gpus_at_work, slots = results
    assert (gpus_at_work, slots) == (2, 400)


@pytest.mark.slow
def test_two_nodes_build_the_local_bytes_though_one_is_killed(cluster, add_node, small, tmp_path_factory):
    for index in range(8):
        small.write(f"prose/{index}.jsonl", prose(3500, seed=index))
    local = Workspace(tmp_path_factory.mktemp("local"))
    shutil.copytree(small.root, local.root, dirs_exist_ok=True)
    local.build()

    doomed = add_node()
    build = start_build(cluster, small)

    def is_at_work():
        return any("_answer_on_node" in " ".join(child.cmdline()) for child in doomed.children(recursive=True))

    wait_for(lambda: len(list(small.store.objects.paths())) > 3 and is_at_work(), build)
    cluster.kill(doomed)
    errors = build.communicate(timeout=600)[1]
    assert build.returncode == 0, errors
    assert data_versions(small) == data_versions(local)


@pytest.mark.slow
def test_gpu_work_goes_to_an_actor_that_is_replaced_when_it_dies(cluster, add_node, small):
    # Ray hands out a GPU that is only declared; torch then finds none and uses the processor.
    node = add_node(cpus=0, gpus=1)
    build = start_build(cluster, small.configure(entropy=TINY_TRANSFORMER), "--select", "entropies")

    def busy_actor():
        return next((c for c in node.children(recursive=True) if "_GpuWorker.answer" in " ".join(c.cmdline())), None)

    wait_for(busy_actor, build).kill()
    errors = build.communicate(timeout=600)[1]
    assert build.returncode == 0, errors
    assert small.column("SELECT count(*) FROM entropies") == [140]


@pytest.mark.slow
def test_an_actor_is_kept_until_an_unexpected_error(cluster, add_node, small):
    small.build("raw")
    add_node(cpus=0, gpus=1)
    first, after_refusal, after_error = results_of(cluster, small, "actor_ids")
    assert first == after_refusal != after_error


@pytest.mark.slow
def test_a_node_that_cannot_see_the_store_fails_early(cluster, add_node, small):
    add_node(mounts=f"mount -t tmpfs none {shlex.quote(str(small.root))}")
    assert "cannot see" in refusal(start_build(cluster, small))
    assert not small.store.refs.all()


@pytest.mark.slow
def test_a_node_with_another_version_fails_early(cluster, add_node, small):
    module = Path(data_assets.__file__).with_name("errors.py")
    other = small.write("errors.py", module.read_text() + "# Another version.\n")
    add_node(mounts=shlex.join(["mount", "--bind", str(other), str(module)]))
    assert "has another version of data-assets" in refusal(start_build(cluster, small))


@pytest.mark.slow
def test_steps_run_on_nodes_and_on_gpus(cluster, add_node, small):
    add_node(cpus=0, gpus=1)
    source = "import os\ndef device(): return os.environ['CUDA_VISIBLE_DEVICES']\ndef loud(text): return text.upper()\n"
    small.write("mine.py", source)
    small.configure(steps={"loud": {"map": "mine.py:loud"}, "gpu": {"annotate": "mine.py:device", "gpus": 1}})
    build = start_build(cluster, small, "--select", "selection")
    errors = build.communicate(timeout=300)[1]
    assert build.returncode == 0, errors
    assert small.sql("SELECT DISTINCT gpu, text = upper(original_text) AS loud FROM kept") == [
        {"gpu": "0", "loud": True}
    ]

    small.write("mine.py", source.replace("text.upper()", "os._exit(1)"))
    assert "step loud was on document" in refusal(start_build(cluster, small, "--select", "steps"))
