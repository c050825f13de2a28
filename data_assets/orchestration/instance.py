"""Dagster's instance with a faster writer for its event log. `dagster.yaml` names it.

Dagster opens a SQLite file, compiles its statement, syncs and closes the file up to four times for one event. Keeping
the connections changes nothing in the files, which a plain instance reads as its own.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import dagster as dg
import sqlalchemy

# Both are in Dagster's documented API, but not exported.
from dagster._core.instance import InstanceRef
from dagster._core.storage.event_log import SqliteEventLogStorage

_INDEX = "index"
_BUSY_SECONDS = 30


class _ConnectedEventLog(SqliteEventLogStorage):
    """Stays connected to the index, and to the file of the run that was last used."""

    def __init__(self, folder: str) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        self._tables: set[str] = set()
        self._in_use = threading.RLock()
        super().__init__(folder)

    def index_connection(self) -> AbstractContextManager[sqlalchemy.Connection]:
        return self.run_connection(_INDEX)

    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[sqlalchemy.Connection]:
        shard = str(run_id)
        with self._in_use:
            if shard not in self._engines:
                for other in self._engines.keys() - {_INDEX} if shard != _INDEX else ():
                    self._engines.pop(other).dispose()
                with super().run_connection(shard):  # It creates the tables.
                    self._engines[shard] = _engine(self.path_for_shard(shard))
            with self._engines[shard].begin() as connection:
                yield connection

    def has_table(self, table_name: str) -> bool:
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def store_event(self, event: dg.EventLogEntry) -> None:
        super().store_event(event)
        os.utime(self.path_for_shard(event.run_id))  # A run's page watches this file, and the event is in its WAL.

    def dispose(self) -> None:
        super().dispose()
        with self._in_use:
            while self._engines:
                self._engines.popitem()[1].dispose()


def _engine(path: str) -> sqlalchemy.Engine:
    url = sqlalchemy.URL.create("sqlite", database=path)
    engine = sqlalchemy.create_engine(url, connect_args={"timeout": _BUSY_SECONDS})
    # With a WAL, a power cut can then lose the last events but cannot corrupt the file.
    sqlalchemy.event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = NORMAL"))
    return engine


class Instance(dg.DagsterInstance):
    config_defaults = staticmethod(InstanceRef.config_defaults)

    def __init__(self, *, event_storage: Any, **parts: Any) -> None:
        if type(event_storage) is SqliteEventLogStorage:
            event_storage = _ConnectedEventLog(os.path.dirname(event_storage.path_for_shard(_INDEX)))
        super().__init__(event_storage=event_storage, **parts)

    @classmethod
    def config_schema(cls) -> dict[str, Any]:
        return {}
