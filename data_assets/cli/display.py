"""Tables, consoles and a query's result. Nothing printed through these is read as markup."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from typing import TYPE_CHECKING, Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from data_assets.errors import UserError
from data_assets.terminal import printable

if TYPE_CHECKING:
    import pyarrow as pa

_PIPE_WIDTH = 10_000  # A pipe has no edge to wrap at.


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


@contextmanager
def progress_bar(label: str) -> Iterator[Callable[..., None]]:
    """Gives `rich`'s `update` for one bar, which shows only on a terminal."""
    from rich.progress import Progress

    errors = console(stderr=True)
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as bars:
        yield partial(bars.update, bars.add_task(label, total=None))


def some_of(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]], numeric: Sequence[str] = ()) -> Table:
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        result.add_column(Text(printable(header)), justify="right" if header in numeric else "left", overflow="fold")
    for row in rows:
        result.add_row(*(Text(printable(cell)) if isinstance(cell, str) else cell for cell in row))
    return result


_SHOWN_ROWS = 200
_SHOWN_CHARACTERS = 200
_LEAST_WIDTH = 24  # A column may be folded to this, which holds an id.
_encoder = msgspec.json.Encoder(decimal_format="number", enc_hook=str)


def print_json(result: "pa.Table") -> None:
    if twice := [name for name, count in Counter(result.column_names).items() if count > 1]:
        raise UserError(f"the result has more than one column named {twice[0]!r}. Rename one with AS.")
    separator = ""
    sys.stdout.write("[")
    for batch in result.to_batches(1000):
        for row in batch.to_pylist():
            # Through `json` for its ASCII output, in which no document's bytes can steer a terminal.
            sys.stdout.write(separator + json.dumps(msgspec.json.decode(_encoder.encode(row))))
            separator = ",\n"
    sys.stdout.write("]\n")


def print_table(result: "pa.Table") -> None:
    import pyarrow as pa

    shown = result.slice(0, _SHOWN_ROWS)
    columns = [list(map(_cell, column.to_pylist())) for column in shown.columns]
    names, output = result.column_names, console()
    least = (min(max(map(len, [name, *cells])), _LEAST_WIDTH) + 3 for name, cells in zip(names, columns, strict=True))
    if len(shown) and sum(least) > output.width:  # Columns would be too narrow to read, so each row gets a table.
        for number, row in enumerate(zip(*columns, strict=True), 1):
            output.print(table(["row", str(number)], zip(names, row, strict=True)), "")
    else:
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        numeric = [field.name for field in result.schema if any(is_kind(field.type) for is_kind in kinds)]
        output.print(table(names, zip(*columns, strict=True), numeric))
    if len(result) > _SHOWN_ROWS:
        console(stderr=True).print(f"These are the first {_SHOWN_ROWS} of {len(result):,} rows; --json prints all.")


def _cell(value: Any) -> str:
    if isinstance(value, bytes):
        return value.hex()
    text = "NULL" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    if isinstance(value, int | Decimal) or len(text) <= _SHOWN_CHARACTERS:
        return text.replace("\n", "\\n")
    return text[:_SHOWN_CHARACTERS].replace("\n", "\\n") + "…"
