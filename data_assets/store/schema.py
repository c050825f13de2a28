"""How an asset declares its tables. Writers, SQL views and Dagster's column schema all follow from one `Table`."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from data_assets.store.manifests import Part
from data_assets.store.objects import File
from data_assets.store.refs import Node

if TYPE_CHECKING:
    import pyarrow as pa

NARROWEST = "list<uint>"  # Each file has the narrowest unsigned type that holds its values.


class Column(NamedTuple):
    name: str
    type: str  # As Arrow spells it. Planning reads declarations, and does not wait for Arrow to be imported.
    description: str
    made_from: tuple[str, ...] = ()  # Columns of upstream assets. Default: the one of the same name.
    in_view: bool = True


class Piece(NamedTuple):
    """One chunk of a view."""

    partition: str | None
    name: str  # Of the asset, where its kind has several.
    files: Mapping[str, File]


class Scan(Protocol):
    def __call__(self, files: Sequence[File], *, by_name: bool = False) -> str:
        """The SQL that reads these Parquet files. With `by_name`, some may lack a column."""


@dataclass(frozen=True)
class Table:
    """A Parquet or Arrow file for each chunk, and a SQL view of the same name over them all."""

    name: str
    columns: tuple[Column, ...]
    reads: tuple[str, ...] = ()  # For a view with no file of its own: the roles that it is made from, by their start.
    compute: "Callable[[pa.RecordBatch], list[Any]] | None" = None  # Its columns, from each batch of the first role.
    query: Callable[[Sequence[Piece], Scan], str] | None = None  # Or else its SQL.
    is_view: bool = True
    extended_by: tuple[str, ...] = ()  # Later kinds whose side files for the same chunk count, the preferred first.

    @property
    def roles(self) -> tuple[str, ...]:
        return self.reads or (self.name,)

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def schema(self) -> "pa.Schema":
        import pyarrow as pa

        return pa.schema([(column.name, arrow_type(column.type)) for column in self.columns])


class View(NamedTuple):
    table: Table
    kind: str  # Of the assets whose manifests list its files.
    label: str | None  # The column that tells those assets apart.


Views = Mapping[str, View]

# What a table with a row for each kept document starts with.
KEYS = (
    Column("split", "string", "The split, such as train or validation."),
    Column("id", "string", "The document's id, for `data-assets show`."),
    Column("row", "int32", "Its position in its chunk.", ("id",), in_view=False),
)
KEY_COLUMNS = [column.name for column in KEYS]


def arrow_type(name: str) -> "pa.DataType":
    import pyarrow as pa

    if name.startswith("list<"):
        return pa.list_(pa.uint32() if name == NARROWEST else arrow_type(name[5:-1]))
    return pa.binary(16) if name == "fixed_size_binary[16]" else pa.type_for_alias(name)


def pieces_of(view: View, listed: Sequence[tuple[Node, Sequence[Part]]]) -> list[Piece]:
    """From the parts of these nodes, the files that a view reads."""
    table, role = view.table, view.table.roles[0]

    def of_kind(kind: str) -> list[Piece]:
        return [
            Piece(node.partition, node.key.name, {r: f for r, f in part.files.items() if r.startswith(table.roles)})
            for node, parts in listed
            for part in (parts if node.key.kind == kind else ())
        ]

    later = (piece for kind in table.extended_by[::-1] for piece in sorted(of_kind(kind), key=lambda p: len(p.files)))
    furthest = {piece.files[role]: piece.files for piece in later}
    return [p._replace(files=furthest.get(p.files[role], p.files)) if furthest else p for p in of_kind(view.kind)]


def words_in(sql: str) -> set[str]:
    return set(re.findall(r"\w+", sql.lower()))


def views_in(sql: str, views: Views) -> Views:
    """All that the query may read, and perhaps more: any word counts."""
    words = words_in(sql)
    return {name: view for name, view in views.items() if name in words}
