"""Commands in namespaces of their own: a network with only loopback, and private mounts."""

import os
import subprocess
from contextlib import contextmanager

_AS_ROOT = [] if os.geteuid() == 0 else ["--map-root-user"]


class NoNamespaceError(Exception):
    pass


@contextmanager
def namespace():
    """The words to put before a command to run it inside."""
    script = "ip link set lo up && echo ready && exec cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    try:
        holder = subprocess.Popen(["unshare", *_AS_ROOT, "--net", "--mount", "sh", "-c", script], text=True, **pipes)
    except FileNotFoundError:
        raise NoNamespaceError("this system has no `unshare`") from None
    with holder:
        if holder.stdout.readline() != "ready\n":
            raise NoNamespaceError(f"cannot make a namespace with only loopback: {holder.stderr.read().strip()}")
        user = ["--user", "--preserve-credentials"] if _AS_ROOT else []
        yield ["nsenter", f"--target={holder.pid}", *user, "--net", "--mount"]
