"""Running SQL over data files with DuckDB. Only the views that a query names are set up."""

import glob
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa
from msgspec.structs import asdict

from data_assets.errors import TransientError, UserError
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.objects import File
from data_assets.store.refs import Node
from data_assets.store.schema import NARROWEST, Piece, View, Views, arrow_type, pieces_of, views_in, words_in
from data_assets.store.snapshots import require_one_fit
from data_assets.store.tables import map_arrow

Locate = Callable[[File], Path]

_SHOW_TABLES = re.compile(r"\s*show\s+(all\s+)?tables[\s;]*", re.IGNORECASE)
_WIDENED = {"int32": "int64", "list<float16>": "list<float32>"}
_CHECKS = pa.schema(
    [
        *[(name, pa.string()) for name in ("asset", "partition", "name")],
        *[(name, pa.bool_()) for name in ("passed", "blocking")],
        *[(name, pa.string()) for name in ("detail", "sql")],
        ("examples", pa.list_(pa.string())),
    ]
)


class _ArrowScan:
    """Arrow files as a table that DuckDB may read any number of times, mapping one file at a time."""

    def __init__(self, view: View, pieces: Sequence[tuple[Piece, Path]]) -> None:
        self._view, self._pieces = view, pieces
        self._columns = [column for column in view.table.columns if column.in_view]
        types = {column.name: arrow_type(_WIDENED.get(column.type, column.type)) for column in self._columns}
        for name in (column.name for column in self._columns if column.type == NARROWEST and pieces):
            stored = (map_arrow(path).schema.field(name).type for _, path in pieces)
            types[name] = max(stored, key=lambda kind: kind.value_type.bit_width)
        self._labels = [label for label in (view.label, "partition") if label and label not in types]
        self._schema = pa.schema(dict.fromkeys(self._labels, pa.string()) | types)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        table = self._view.table
        for piece, path in self._pieces:
            batch = map_arrow(path)
            labels = [(piece.partition or "") if label == "partition" else piece.name for label in self._labels]
            computed = table.compute(batch) if table.compute else []
            stored = [batch[column.name] for column in self._columns[: len(self._columns) - len(computed)]]
            columns = [*(pa.repeat(label, len(batch)) for label in labels), *stored, *computed]
            yield pa.record_batch(columns, self._schema.names).cast(self._schema)

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()


@cache
def _database(scratch: Path, **settings: Any) -> duckdb.DuckDBPyConnection:
    own: dict[str, Any] = {"autoinstall_known_extensions": False, "temp_directory": f"{scratch}/{uuid.uuid4().hex}"}
    database = duckdb.connect(config=own)
    settings = {"TimeZone": "UTC", "Calendar": "gregorian"} | settings  # DuckDB takes both from the machine.
    for name, value in settings.items():  # Afterwards, since some settings lock those above.
        database.execute(f"SET GLOBAL {name} = '{value}'")
    return database


@contextmanager
def cursor(store: Store, **settings: Any) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection with these DuckDB settings, which spills into the store and downloads nothing."""
    try:
        with _database(store.scratch, **settings).cursor() as connection:
            yield connection.execute("SET enable_progress_bar = false; SET python_enable_replacements = false")
    except duckdb.IOException as error:
        raise TransientError(str(error)) from None


def parquet_scan(paths: Sequence[Path], *, by_name: bool = False) -> str:
    literals = ", ".join("'" + glob.escape(str(path)).replace("'", "''") + "'" for path in paths)
    return f"read_parquet([{literals}], hive_partitioning = false, union_by_name = {by_name})"


def create_view(connection: duckdb.DuckDBPyConnection, view: View, pieces: Sequence[Piece], locate: Locate) -> None:
    table, role = view.table, view.table.roles[0]
    pieces = [piece for piece in pieces if role in piece.files]

    def scan(files: Sequence[File], *, by_name: bool = False) -> str:
        return parquet_scan([locate(file) for file in files], by_name=by_name)

    if pieces and table.query:
        sql = table.query(pieces, scan)
    elif pieces and pieces[0].files[role].suffix == ".parquet":
        sql = f"FROM {scan([piece.files[role] for piece in pieces])}"
    else:
        # DuckDB widens these lists, so a query that has no use for them reads none.
        widened = ", ".join(f"{each.name}::INT[] AS {each.name}" for each in table.columns if each.type == NARROWEST)
        name = f"stored_{table.name}" if widened else table.name
        connection.register(name, _ArrowScan(view, [(piece, locate(piece.files[role])) for piece in pieces]))
        if not widened:
            return
        sql = f"SELECT * REPLACE ({widened}) FROM {name}"
    connection.execute(f"CREATE TEMP VIEW {table.name} AS {sql}")


def query(store: Store, views: Views, sql: str, *, failed: bool = False) -> pa.Table:
    """Query the last builds that passed their checks or, with `failed`, the last builds whether or not they did."""
    if _SHOW_TABLES.fullmatch(sql):  # DuckDB has only the views that a query names.
        return pa.table({"name": [*views, "checks"]})
    refs = store.refs.all()

    def pieces(view: View) -> list[Piece]:
        by_asset: dict[str, list[Manifest]] = {}
        for node, ref in refs.items():
            if node.key.kind in (view.kind, *view.table.extended_by) and (id_ := ref.latest if failed else ref.current):
                by_asset.setdefault(node.asset, []).append(store.manifests.read(id_))
        for manifests in () if failed else by_asset.values():
            require_one_fit(store, manifests)
        return pieces_of(view, [(Node(m.asset, m.partition), m.parts) for each in by_asset.values() for m in each])

    try:
        with cursor(store) as connection:
            for view in views_in(sql, views).values():
                create_view(connection, view, pieces(view), store.objects.present)
            if "checks" in words_in(sql):
                latest = (store.manifests.read(ref.latest) for ref in refs.values() if ref.latest)
                rows = [{"asset": m.asset, "partition": m.partition} | asdict(v) for m in latest for v in m.verdicts]
                connection.register("checks", pa.Table.from_pylist(rows, _CHECKS))
            result = connection.sql(sql)
            return pa.table({}) if result is None else result.to_arrow_table()
    except duckdb.CatalogException as error:
        raise UserError(f"{str(error).splitlines()[0]} The views are {', '.join(views)}, checks.") from None
    except duckdb.Error as error:
        raise UserError(str(error)) from None
