"""Dagster's instance with a faster writer for its event log. `dagster.yaml` names it.

Dagster opens a SQLite file, compiles its statement, syncs and closes the file up to four times for one event. This
writer leaves the same rows in the files, which a plain instance reads as its own.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import dagster as dg
import sqlalchemy

# Not exported, which is why Dagster is pinned to one minor version.
from dagster._core.instance import InstanceRef
from dagster._core.storage.event_log import SqliteEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, SqlEventLogStorageTable

_INDEX = "index"
_BUSY_SECONDS = 30
_ADD_EVENT, _ADD_CHECK = SqlEventLogStorageTable.insert(), AssetCheckExecutionsTable.insert()


class _ConnectedEventLog(SqliteEventLogStorage):
    """Stays connected to the index, and to the file of the run that was last used."""

    def __init__(self, folder: str) -> None:
        self._connections: dict[str, sqlalchemy.Connection] = {}
        self._tables: set[str] = set()
        self._in_use = threading.RLock()
        super().__init__(folder)

    def index_connection(self) -> AbstractContextManager[sqlalchemy.Connection]:
        return self.run_connection(_INDEX)

    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[sqlalchemy.Connection]:
        shard = str(run_id)
        with self._in_use:
            if shard not in self._connections:
                for other in self._connections.keys() - {_INDEX} if shard != _INDEX else ():
                    self._connections.pop(other).close()
                with super().run_connection(shard):  # It creates the tables.
                    self._connections[shard] = _connect(self.path_for_shard(shard))
            connection = self._connections[shard]
            with nullcontext() if connection.in_transaction() else connection.begin():
                yield connection

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def store_event(self, event: dg.EventLogEntry) -> None:
        data = event.dagster_event and event.dagster_event.event_specific_data
        with self.index_connection() as index:  # One transaction for all that the index is told.
            if isinstance(data, dg.AssetCheckEvaluation) and data.partition and event.run_id:
                self._store_check(index, event, data)
            else:
                super().store_event(event)
        os.utime(self.path_for_shard(event.run_id))  # A run's page watches this file, and the event is in its WAL.

    def _store_check(
        self, index: sqlalchemy.Connection, event: dg.EventLogEntry, check: dg.AssetCheckEvaluation
    ) -> None:
        """Most events are these. Dagster would serialize each three times, and build three statements for it."""
        row, target = self._event_to_row(event), check.target_materialization_data
        with self.run_connection(event.run_id) as run:
            run.execute(_ADD_EVENT, row)
        event_id = index.execute(_ADD_EVENT, row).lastrowid
        execution = {
            "asset_key": check.asset_key.to_string(),
            "check_name": check.check_name,
            "partition": check.partition,
            "run_id": event.run_id,
            "execution_status": "SUCCEEDED" if check.passed else "FAILED",
            "evaluation_event": row["event"],
            "evaluation_event_timestamp": row["timestamp"],
            "evaluation_event_storage_id": event_id,
            "materialization_event_storage_id": target.storage_id if target else None,
        }
        try:
            index.execute(_ADD_CHECK, execution)
        except sqlalchemy.exc.IntegrityError:  # The run planned this check, so it has a row already.
            self.store_asset_check_event(event, event_id)

    def dispose(self) -> None:
        super().dispose()
        with self._in_use:
            while self._connections:
                self._connections.popitem()[1].close()


def _connect(path: str) -> sqlalchemy.Connection:
    url = sqlalchemy.URL.create("sqlite", database=path)
    options = {"timeout": _BUSY_SECONDS, "check_same_thread": False}  # A lock keeps it to one thread at a time.
    engine = sqlalchemy.create_engine(url, connect_args=options, poolclass=sqlalchemy.NullPool)
    # With a WAL, a power cut can then lose the last events but cannot corrupt the file.
    sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = NORMAL"))
    return engine.connect()


class Instance(dg.DagsterInstance):
    config_defaults = staticmethod(InstanceRef.config_defaults)

    def __init__(self, *, event_storage: Any, **parts: Any) -> None:
        if type(event_storage) is SqliteEventLogStorage:
            event_storage = _ConnectedEventLog(os.path.dirname(event_storage.path_for_shard(_INDEX)))
        super().__init__(event_storage=event_storage, **parts)

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}
