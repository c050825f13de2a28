"""A build's progress on standard error: bars on a terminal, and a line now and then in a log."""

import threading
import time
from typing import Self

from rich import progress as bars
from rich.filesize import decimal
from rich.text import Text

from data_assets.cli.display import console
from data_assets.cli.overview import state_line, warning_lines
from data_assets.pipeline.build import Outcome
from data_assets.pipeline.plan import State
from data_assets.store.refs import Node

_LOG_SECONDS = 10


def _pace(task: bars.Task) -> str:
    """Empty for work that has yet to say how far it has come."""
    return f"{decimal(int(task.speed))}/s, {task.time_remaining or 0:.0f} s left" if task.speed else ""


class _PaceColumn(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        return Text(_pace(task))


class BuildProgress:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bars = bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            _PaceColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
            refresh_per_second=4,
        )
        self._tasks: dict[Node, bars.TaskID] = {}
        self._first_with_reason: dict[str, Node] = {}
        self._explained: set[tuple[str, str]] = set()
        self._logged = time.monotonic()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def advance(self, node: Node, done: float, total: float) -> None:
        with self._lock:
            if node not in self._tasks:
                self._tasks[node] = self._bars.add_task(str(node))
            self._bars.update(self._tasks[node], completed=done, total=total)
            if not self._console.is_terminal and time.monotonic() - self._logged > _LOG_SECONDS:
                self._logged = time.monotonic()
                for task in self._bars.tasks:
                    if pace := _pace(task):
                        self._console.print(f"{task.description} {task.percentage:.0f}%, {pace}")

    def finish(self, outcome: Outcome) -> None:
        with self._lock:
            if outcome.node in self._tasks:
                self._bars.remove_task(self._tasks.pop(outcome.node))
        if outcome.state.condition == "failed":
            first = self._first_with_reason.setdefault(outcome.state.reason, outcome.node)
            shown = outcome.state if first == outcome.node else State("failed", f"as {first} did")
            self._console.print(state_line(outcome.node, shown), soft_wrap=True)
        elif effort := outcome.effort:
            detail = f" in {effort.seconds:.1f} s"
            if effort.bytes_run:
                detail += f", {decimal(int(effort.bytes_run / effort.seconds))}/s"
            if effort.units_reused:
                detail += f", {effort.units_reused} of {effort.units_reused + effort.units_run} units reused"
            self._console.print(Text.assemble(f"{outcome.node} ", ("built", "green"), detail))
            for line in warning_lines(outcome.node, outcome.state, self._explained):
                self._console.print(line, soft_wrap=True)
