"""Connecting to a Ray cluster that the user runs, and making sure that its nodes can do the work."""

import logging
import os
import socket
import tempfile
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

from data_assets.errors import UserError
from data_assets.machine import ONE_THREAD
from data_assets.store.durable import make_folder
from data_assets.store.hashing import digest, hash_file
from data_assets.store.layout import Store

_CONNECT_SECONDS = 5
_PROBE_SECONDS = 120
_PASSED_ON = ("HF_HUB_DISABLE_TELEMETRY", "HF_UPDATE_DOWNLOAD_COUNTS")


@cache
def code_digest() -> str:
    """The package's source as one hash. Two installs from git can differ and share a version number."""
    package = Path(__file__).parents[2]
    return digest({path.relative_to(package).as_posix(): hash_file(path) for path in package.rglob("*.py")})


def connect(address: str, store: Store) -> None:
    if not find_spec("ray"):
        raise UserError('compute.ray needs Ray. Install this package with its "ray" extra.')
    if address != "auto":
        _require_listener(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    variables = ONE_THREAD | {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, runtime_env={"env_vars": variables})
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise UserError(f"cannot use the Ray cluster at {address}: {error}") from None
    try:
        _probe_nodes(store)
    except BaseException:
        ray.shutdown()
        raise


def _require_listener(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        place = urlsplit(f"//{address}")
        socket.create_connection((place.hostname, place.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UserError(f"no Ray cluster answers at {address} ({error}). Start it, or correct compute.ray.") from None


def node_check(proof: Path) -> Callable[[], str | None]:
    """A function that says what is wrong with the node it runs on. It travels as code, so it needs no install."""
    expected, path = code_digest(), str(proof)

    def complaint() -> str | None:
        import os

        if not os.path.exists(path):
            return f"cannot see {path}. Mount the store's file system at the same path on every node."
        try:
            from data_assets.engine.workers.ray_connection import code_digest
        except ImportError as error:
            return f"cannot import data-assets ({error}). Install it on every node."
        return None if code_digest() == expected else "has another version of data-assets. Install this one there."

    return complaint


def _probe_nodes(store: Store) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    nodes = [node for node in ray.nodes() if node["Alive"] and {"CPU", "GPU"} & node["Resources"].keys()]
    make_folder(store.scratch)
    # A new file, since a node might have some other store at the same path.
    with tempfile.NamedTemporaryFile(dir=store.scratch) as proof:
        probe = ray.remote(num_cpus=0)(node_check(Path(proof.name)))
        answers = [
            probe.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote()
            for node in nodes
        ]
        for node, answer in zip(nodes, answers, strict=True):
            try:
                complaint = ray.get(answer, timeout=_PROBE_SECONDS)
            except ray.exceptions.GetTimeoutError:
                complaint = f"did not start a worker within {_PROBE_SECONDS} s."
            except ray.exceptions.RayError:
                continue  # The node has just gone, and the build can do without it.
            if complaint:
                raise UserError(
                    f"the Ray node {node['NodeManagerHostname']} ({node['NodeManagerAddress']}) {complaint}"
                )
