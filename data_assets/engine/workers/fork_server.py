"""The process that local workers are forked from, so that their libraries are loaded once and shared.

`multiprocessing` has such a server, but its children import the user's main script, and would run it again.
"""

import gc
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

from data_assets.engine.work import answer, stopped_error
from data_assets.machine import ONE_THREAD, collect_garbage_rarely, usable_cores

Environment = dict[str, str | None]  # None leaves a variable unset.

_MESSAGE_BYTES = 4096
# One unit's memory is kept for the next, since fresh pages are slow to get. The first is for Arrow, the rest for glibc.
_ALLOCATORS = {
    "MIMALLOC_PURGE_DELAY": "10000",  # Milliseconds.
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}


class ForkServer:
    """It starts on first need, and again if it has died. Its workers end with it, and it with this process."""

    def __init__(self, *, with_numba: bool) -> None:
        self._with_numba = with_numba
        self._process: subprocess.Popen[bytes] | None = None
        self._pids: dict[Connection, int] = {}
        self._closed = False
        self._asking, self._starting = threading.Lock(), threading.RLock()

    def fork(self, environment: Environment) -> Connection:
        """A new worker, which answers each job that it is sent."""
        ours, theirs = Pipe()
        with theirs, self._asking:
            self._start()
            self._pids[ours] = self._ask(environment, [theirs.fileno()])
        return ours

    def end(self, worker: Connection) -> None:
        with worker, self._asking, suppress(KeyError, EOFError, OSError):  # It may have gone with the server.
            self._ask(self._pids.pop(worker), [])

    def close(self) -> None:
        with self._starting:
            self._closed = True
            self._stop()

    def _start(self) -> None:
        with self._starting:
            if self._closed:
                raise stopped_error()
            if self._process is None:
                self._socket, theirs = socket.socketpair()
                code = f"from {__name__} import serve; serve({theirs.fileno()}, {self._with_numba})"
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", "-c", code],
                        stdin=subprocess.DEVNULL,
                        stdout=2,  # Standard output is for results, whatever a library prints.
                        pass_fds=[theirs.fileno()],
                        env={**_ALLOCATORS, **os.environ, **ONE_THREAD, "PYTHONPATH": os.pathsep.join(sys.path)},
                    )

    def _ask(self, request: Environment | int, descriptors: list[int]) -> int:
        try:
            socket.send_fds(self._socket, [json.dumps(request).encode()], descriptors)
            return int(self._socket.recv(_MESSAGE_BYTES))
        except (OSError, ValueError):
            self._stop()
            raise EOFError from None

    def _stop(self) -> None:
        with self._starting:
            if self._process:
                if not self._pids:
                    self._process.kill()  # It may still be loading.
                with self._socket, suppress(OSError):
                    self._socket.shutdown(socket.SHUT_RDWR)
                self._process.wait()
                self._process = None
                self._pids.clear()


def serve(descriptor: int, with_numba: bool) -> NoReturn:
    """The server's whole life. A request is an environment for a new worker, or the id of one to end."""
    channel, pids = socket.socket(fileno=descriptor), set[int]()
    alive, held = os.pipe()
    collect_garbage_rarely()
    _load_libraries(with_numba)
    with suppress(ConnectionError):
        while (message := socket.recv_fds(channel, _MESSAGE_BYTES, 1))[0]:
            if isinstance(request := json.loads(message[0]), int):
                pids.remove(pid := request)
                _kill({pid})
            elif pid := os.fork():
                pids.add(pid)
                os.close(message[1][0])
            else:
                channel.close()
                os.close(held)
                _work(message[1][0], alive, request)
            channel.send(str(pid).encode())
    _kill(pids)
    os._exit(0)


def _load_libraries(with_numba: bool) -> None:
    import pyarrow as pa

    import data_assets.store.sql  # noqa: F401

    pa.array([0])  # The first one imports pandas.
    if with_numba:
        import numba

        numba.njit(cache=True)(_nothing)()  # Numba loads most of itself for the first call.
    gc.freeze()  # A collection would otherwise copy the pages that workers share.


def _nothing() -> None:
    pass


def _kill(pids: set[int]) -> None:
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    for pid in pids:
        os.waitpid(pid, 0)


def _work(descriptor: int, alive: int, environment: Environment) -> NoReturn:
    """A worker's whole life. `alive` closes however the server ends."""
    import numpy as np
    import pyarrow as pa

    threading.Thread(target=_exit_at_end_of, args=[alive], daemon=True).start()
    for name, value in environment.items():
        os.environ.pop(name, None) if value is None else os.environ.update({name: value})
    pa.set_cpu_count(int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0] or usable_cores()))
    np.random.seed()  # Or a user's step would draw the same numbers in every worker.
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    with suppress(EOFError, ConnectionError):
        while True:
            connection.send(answer(connection.recv()))
    os._exit(0)


def _exit_at_end_of(descriptor: int) -> None:
    os.read(descriptor, 1)
    os._exit(1)
