"""Running Dagster's web server and daemon for one project."""

import http.client
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from data_assets.config.project import load_config
from data_assets.dagster_home import CONFIG_VARIABLE, prepare_home
from data_assets.engine.project import Project
from data_assets.errors import UserError
from data_assets.orchestration.names import Names
from data_assets.orchestration.recording import open_instance
from data_assets.orchestration.sensors import reconcile

HOST = "127.0.0.1"
_ON_BY_DEFAULT = {"build_changes": True, "upkeep": True, "poll_remote_sources_daily": False}
_LOCATION = "data_assets.definitions"
_RELOAD = f'mutation {{ reloadRepositoryLocation(repositoryLocationName: "{_LOCATION}") {{ __typename }} }}'
_STOP_SECONDS = 5
# Its input closes however this process ends. It then interrupts Dagster's process group, as Ctrl-C would.
_STOPPER = f"trap '' INT; read _; kill -INT 0; sleep {_STOP_SECONDS}; kill -KILL 0"
_LOG_LINES_SHOWN = 15


def log_file(project: Project) -> Path:
    return project.store.dagster_home / "ui.log"


def prepare(project: Project) -> dict[str, bool]:
    """Bring the instance up to date, and say whether each sensor and schedule is on: it remembers their switches."""
    with open_instance(project) as instance:
        with suppress(UserError):  # The sensors say what is wrong.
            reconcile(Names(project.config.file), project, instance, {})
        switched = {state.instigator_name: state.status.value for state in instance.all_instigator_state()}
    chosen = {name: status == "RUNNING" for name, status in switched.items() if status in ("RUNNING", "STOPPED")}
    return {name: chosen.get(name, default) for name, default in _ON_BY_DEFAULT.items()}


@contextmanager
def serving(project: Project, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Start `dagster dev`. On exit, or if this process is killed, it stops with all that it started."""
    home = prepare_home(project.store)
    with ExitStack() as stack:
        try:
            stack.enter_context(project.store.lock("ui", wait=False))
        except BlockingIOError:
            raise UserError(f"`data-assets ui` is already running on {project.store.root}. Use that one.") from None
        _require_free(port)
        arguments = ["-m", _LOCATION, "--host", HOST, "--port", str(port), "--log-level", "warning"]
        server = subprocess.Popen(
            [sys.executable, "-m", "dagster", "dev", *arguments],
            cwd=home,
            env=os.environ | {"DAGSTER_HOME": str(home), CONFIG_VARIABLE: str(project.config.file)},
            stdin=subprocess.DEVNULL,
            stdout=stack.enter_context(log_file(project).open("wb")),
            stderr=subprocess.STDOUT,
            process_group=0,
        )
        stopper = subprocess.Popen(["sh", "-c", _STOPPER], stdin=subprocess.PIPE, process_group=server.pid)
        stack.callback(_stop, server, stopper)
        yield server


def await_ready(project: Project, server: subprocess.Popen[bytes], port: int) -> None:
    while server.poll() is None:
        with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=5)) as connection:
            connection.request("GET", "/server_info")
            if connection.getresponse().status == http.client.OK:
                return
        time.sleep(0.2)
    raise _stopped_by_itself(project)


def follow_config(project: Project, server: subprocess.Popen[bytes], port: int, warn: Callable[[str], object]) -> None:
    """Until the server stops, reload its definitions whenever the config changes."""
    file = project.config.file
    loaded = _changed_at(file)
    while server.poll() is None:
        time.sleep(1)
        if (changed := _changed_at(file)) != loaded:
            try:
                project.with_config(load_config(file))
            except UserError as error:
                warn(f"Nothing is built until this is mended: {error}")
            with suppress(OSError), closing(http.client.HTTPConnection(HOST, port, timeout=300)) as connection:
                connection.request("POST", "/graphql", _RELOAD, {"Content-Type": "application/graphql"})
                connection.getresponse()
                loaded = changed
    raise _stopped_by_itself(project)


def _changed_at(file: Path) -> int:
    with suppress(OSError):
        return file.stat().st_ctime_ns
    return 0


def _stopped_by_itself(project: Project) -> UserError:
    lines = log_file(project).read_text("utf-8", "replace").splitlines()[-_LOG_LINES_SHOWN:]
    return UserError("\n".join([f"Dagster has stopped. The end of {log_file(project)}:", *lines]))


def _require_free(port: int) -> None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"port {port} is not free ({os.strerror(error.errno or 0)}). Choose another with --port."
        ) from None


def _stop(server: subprocess.Popen[bytes], stopper: subprocess.Popen[bytes]) -> None:
    assert stopper.stdin
    stopper.stdin.close()
    with suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
        server.wait(_STOP_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)  # Nothing is lost: the store and the instance are made to survive this.
    server.wait()
    stopper.wait()
