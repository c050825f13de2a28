"""A real Ray cluster for tests and benchmarks.

A Ray head asks cloud metadata addresses who it is, unless `~/ray_bootstrap_config.yaml` exists. So this one has that
file, and runs where there is no network but loopback.
"""

import os
import secrets
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.namespace import namespace

ADDRESS = "127.0.0.1:6379"


class Cluster:
    def __init__(self, enter, home):
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        variables = [f"HOME={home}", f"RAY_TMPDIR={home}", "RAY_USAGE_STATS_ENABLED=0"]
        variables += ["RAY_AUTH_MODE=token", f"RAY_AUTH_TOKEN={secrets.token_hex()}"]
        self.enter = [*enter, "env", *variables]  # Put this before any command that is to reach the cluster.
        self._home = home
        self.nodes = []

    def add_node(self, cpus=1, gpus=0, mounts=None):
        """The first is the head. `mounts` is a shell command that changes what this node alone sees."""
        role = [f"--address={ADDRESS}"] if self.nodes else ["--head", "--port=6379", "--include-dashboard=false"]
        ports = 20000 + 1000 * len(self.nodes)
        command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", "--disable-usage-stats", *role]
        command += ["--node-ip-address=127.0.0.1", f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
        command += ["--object-store-memory=100000000", f"--min-worker-port={ports}", f"--max-worker-port={ports + 999}"]
        if mounts:
            command = ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "sh", *command]
        log = self._home / f"node-{len(self.nodes)}.log"
        with log.open("w") as output:
            environment = os.environ | {"PYTHONUNBUFFERED": "1"}
            node = psutil.Popen([*self.enter, *command], stdout=output, stderr=subprocess.STDOUT, env=environment)
        self.nodes.append(node)
        deadline = time.monotonic() + 180
        while "--block" not in log.read_text():
            if node.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Ray did not start:\n{log.read_text()}")
            time.sleep(0.2)
        return node

    def kill(self, node):
        """As if the machine had lost power."""
        with suppress(psutil.NoSuchProcess):
            for process in [node, *node.children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
        node.wait()


@contextmanager
def cluster():
    with namespace() as enter, tempfile.TemporaryDirectory(prefix="ray", dir="/tmp") as home:  # Short, for its sockets.
        started = Cluster(enter, Path(home))
        try:
            yield started
        finally:
            for node in reversed(started.nodes):
                started.kill(node)
