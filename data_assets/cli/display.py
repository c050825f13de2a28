"""Tables and consoles. Nothing printed through these is read as markup."""

import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from data_assets.terminal import printable

_PIPE_WIDTH = 10_000  # A pipe has no edge to wrap at.


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], numeric: Sequence[str] = ()) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(Text(printable(header)), justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return result
