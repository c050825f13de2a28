"""A build's progress: one bar for each asset on a terminal, and a line now and then in a log."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Self

from rich import progress as bars
from rich.filesize import decimal

from data_assets.cli.display import console
from data_assets.cli.status import state_line
from data_assets.engine.build import Outcome
from data_assets.store.refs import Node

_LOG_SECONDS = 10
_RECORDING = "recording in Dagster"


class BuildProgress:
    """A bar counts its asset's partitions among `nodes`. Those under way count by the share of their bytes done."""

    def __init__(self, nodes: Iterable[Node] = ()) -> None:
        self._console = console(stderr=True)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TextColumn("{task.fields[detail]}", markup=False),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            refresh_per_second=4,
        )
        self._waiting = set(nodes := list(nodes))
        self._totals = Counter(node.asset for node in nodes)
        self._tasks = {asset: self._bars.add_task(asset, total=n, detail="") for asset, n in self._totals.items()}
        self._finished: Counter[str] = Counter()
        self._finished_bytes: Counter[str] = Counter()
        self._running: dict[str, dict[Node, tuple[float, float]]] = defaultdict(dict)
        self._started: dict[str, float] = {}
        self._reasons: set[str] = set()
        self._logged = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def advance(self, node: Node, done: float, total: float) -> None:
        with self._lock:
            self._started.setdefault(node.asset, time.monotonic())
            self._running[node.asset][node] = done, total
            self._update(node.asset)

    def finish(self, outcome: Outcome) -> None:
        """A failure is printed at once, unless another had the same reason. The summary names them all."""
        node, state = outcome.node, outcome.state
        with self._lock:
            self._running[node.asset].pop(node, None)
            if node in self._waiting:
                self._finished[node.asset] += 1
                self._finished_bytes[node.asset] += outcome.cost.bytes_run if outcome.cost else 0
                self._update(node.asset)
        if state.condition == "failed" and state.reason not in self._reasons:
            self._reasons.add(state.reason)
            self._console.print(state_line(node, state), soft_wrap=True)

    def recorded(self, done: int, total: int) -> None:
        """Dagster's records lag behind a build of many small partitions."""
        with self._lock:
            self._show(_RECORDING, done, total, "")

    def _update(self, asset: str) -> None:
        running, finished = self._running[asset].values(), self._finished[asset]
        total = max(self._totals[asset], finished + len(running))
        share = finished + sum(done / size for done, size in running)
        details = [f"{finished:,} of {total:,} partitions"] if total > 1 else []
        processed = self._finished_bytes[asset] + sum(done for done, _ in running)
        if processed and share and (seconds := time.monotonic() - self._started[asset]):
            details.append(f"{decimal(int(processed / seconds))}/s")
            details += [f"about {seconds * (total - share) / share:.0f} s left"] if share < total else []
        self._show(asset, share, total, ", ".join(details))

    def _show(self, name: str, done: float, total: float, detail: str) -> None:
        if name not in self._tasks:
            self._tasks[name] = self._bars.add_task(name, detail="")
        self._bars.update(self._tasks[name], completed=done, total=total, detail=detail)
        if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
            self._logged = time.monotonic()
            under_way = [task for task in self._bars.tasks if task.description == name or 0 < task.percentage < 100]
            self._console.print(", ".join(f"{task.description} {task.percentage:.0f}%" for task in under_way))
