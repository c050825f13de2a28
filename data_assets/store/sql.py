"""Running SQL over data files with DuckDB. Only the views that a query names are set up."""

import glob
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa
from msgspec.structs import asdict

from data_assets.errors import TransientError, UserError
from data_assets.store.layout import Store
from data_assets.store.manifests import Manifest
from data_assets.store.snapshots import kind_of, require_one_fit
from data_assets.store.tables import map_arrow
from data_assets.store.view_names import KEPT_TABLES, PER_TOKENIZER_KINDS, VIEW_KINDS, Origin, tables_in, words_in
from data_assets.store.views import ARROW_VIEWS, PARQUET_VIEWS, ArrowView

VIEW_NAMES = [*VIEW_KINDS, "checks"]
_SHOW_TABLES = re.compile(r"\s*show\s+(all\s+)?tables[\s;]*", re.IGNORECASE)
_CHECKS = pa.schema(
    [
        *[(name, pa.string()) for name in ("asset", "partition", "name")],
        *[(name, pa.bool_()) for name in ("passed", "blocking")],
        *[(name, pa.string()) for name in ("detail", "sql")],
        ("examples", pa.list_(pa.string())),
    ]
)


class Piece(NamedTuple):
    """One file of a view."""

    path: Path
    partition: str | None
    tokenizer: str


class _Scan:
    """Arrow files as a table that DuckDB may read any number of times, mapping one file at a time."""

    def __init__(self, view: ArrowView, kind: str, pieces: Sequence[Piece]) -> None:
        self._view, self._pieces = view, pieces
        self._labels = ["tokenizer", "partition"] if kind in PER_TOKENIZER_KINDS else ["partition"]
        columns = view.columns | {name: _widest(name, pieces) for name in view.narrow if pieces}
        self._schema = pa.schema(dict.fromkeys([*self._labels, "split", "id"], pa.string()) | columns)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        for piece in self._pieces:
            batch = map_arrow(piece.path)
            labels = [pa.repeat(getattr(piece, label) or "", len(batch)) for label in self._labels]
            own = self._view.compute(batch) if self._view.compute else batch.select(list(self._view.columns)).columns
            yield pa.record_batch([*labels, batch["split"], batch["id"], *own], self._schema.names).cast(self._schema)

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()


def _widest(column: str, pieces: Sequence[Piece]) -> pa.DataType:
    types = (map_arrow(piece.path).schema.field(column).type for piece in pieces)
    return max(types, key=lambda kind: kind.value_type.bit_width)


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


def parquet_scan(paths: Sequence[Path]) -> str:
    literals = ", ".join("'" + glob.escape(str(path)).replace("'", "''") + "'" for path in paths)
    return f"read_parquet([{literals}], hive_partitioning = false)"


@contextmanager
def connect(
    store: Store, sql: str, pieces_of: Callable[[Origin], Sequence[Piece]], **settings: Any
) -> Iterator[duckdb.DuckDBPyConnection]:
    """A connection with the views that `sql` names, each over the files that `pieces_of` gives for it."""
    with cursor(store, **settings) as connection:
        pieces = {name: pieces_of(origin) for name, origin in tables_in(sql).items()}

        def scan(name: str) -> str:
            if pieces[name]:
                return parquet_scan([piece.path for piece in pieces[name]])
            connection.register(f"no_{name}", PARQUET_VIEWS[name].empty_table())
            return f"no_{name}"

        for name in pieces.keys() - KEPT_TABLES:
            if not (view := ARROW_VIEWS.get(name)):
                connection.execute(f"CREATE TEMP VIEW {name} AS FROM {scan(name)}")
                continue
            connection.register(f"stored_{name}" if view.narrow else name, _Scan(view, VIEW_KINDS[name], pieces[name]))
            if widened := ", ".join(f"{column}::INT[] AS {column}" for column in view.narrow):
                connection.execute(f"CREATE TEMP VIEW {name} AS SELECT * REPLACE ({widened}) FROM stored_{name}")
        if "considered" in pieces:
            # Even with nothing to leave out, the join would read every id.
            rest = f"ANTI JOIN {scan('omitted')} AS omitted USING (id)" if pieces["omitted"] else ""
            connection.execute(f"CREATE TEMP VIEW kept AS FROM {scan('considered')} {rest}")
        yield connection


def query(store: Store, sql: str, *, failed: bool = False) -> pa.Table:
    """Query the last builds that passed their checks or, with `failed`, the last builds whether or not they did."""
    if _SHOW_TABLES.fullmatch(sql):  # DuckDB has only the views that a query names.
        return pa.table({"name": VIEW_NAMES})
    refs = store.refs.all()

    def pieces_of(origin: Origin) -> list[Piece]:
        kind, role = origin
        by_asset: dict[str, list[Manifest]] = {}
        for node, ref in refs.items():
            if kind_of(node.asset) == kind and (manifest_id := ref.latest if failed else ref.current):
                by_asset.setdefault(node.asset, []).append(store.manifests.read(manifest_id))
        for manifests in () if failed else by_asset.values():
            require_one_fit(store, manifests)
        return [
            Piece(store.objects.present(part.files[role]), manifest.partition, asset.partition("/")[2])
            for asset, manifests in by_asset.items()
            for manifest in manifests
            for part in manifest.parts
            if role in part.files
        ]

    try:
        with connect(store, sql, pieces_of) as connection:
            if "checks" in words_in(sql):
                connection.register(
                    "checks", _verdicts([store.manifests.read(r.latest) for r in refs.values() if r.latest])
                )
            result = connection.sql(sql)
            return pa.table({}) if result is None else result.to_arrow_table()
    except duckdb.CatalogException as error:
        raise UserError(f"{str(error).splitlines()[0]} The views are {', '.join(VIEW_NAMES)}.") from None
    except duckdb.Error as error:
        raise UserError(str(error)) from None


def _verdicts(manifests: Sequence[Manifest]) -> pa.Table:
    rows = [
        {"asset": manifest.asset, "partition": manifest.partition} | asdict(verdict)
        for manifest in manifests
        for verdict in manifest.verdicts
    ]
    return pa.Table.from_pylist(rows, _CHECKS)
