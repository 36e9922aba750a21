"""Connections and transactions, alike on SQLite and PostgreSQL.

There is one writer at a time on both. So a transaction may read and then write with no further locking,
ids become visible in order, and a gateway that has lost its lease can be refused at the start of each.
"""

import sqlite3
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import URL, Connection, Engine, Executable, Table, create_engine, event, select
from sqlalchemy.exc import DBAPIError, OperationalError

from vocsense_core.errors import VocsenseError
from vocsense_gateway.store.tables import counters

_WAIT_S = 60  # for the other writer
_TERM = select(counters.c.value).where(counters.c.name == "term").with_for_update()

OnConflict = Literal["fail", "keep", "replace"]


class StoreUnavailable(VocsenseError):
    """The disk is full, the file damaged or the server away. Nothing of the transaction was stored."""


class LeaseLost(VocsenseError):
    """Another gateway has taken over."""


def is_unavailable(error: Exception) -> bool:
    """Whether the store is at fault, and not the statement. SQLite tells of damage by its base class."""
    return (
        isinstance(error, OperationalError)
        or type(getattr(error, "orig", error)) in (sqlite3.DatabaseError, sqlite3.OperationalError)
        or getattr(error, "connection_invalidated", False)
    )


def storable(text: str) -> str:
    """PostgreSQL has no place for NUL, nor either database for bytes of a command line that are not UTF-8."""
    return text.replace("\0", "\ufffd").encode(errors="replace").decode()


def connect(url: URL) -> Engine:
    sqlite = url.get_backend_name() == "sqlite"
    engine = create_engine(
        url,
        max_overflow=-1,
        pool_pre_ping=not sqlite,
        hide_parameters=True,
        connect_args={"timeout": _WAIT_S, "isolation_level": None}
        if sqlite
        else {"connect_timeout": 10, "tcp_user_timeout": _WAIT_S * 1000, "keepalives_idle": _WAIT_S},
    )

    @event.listens_for(engine, "connect")
    def prepare(driver: Any, _: object) -> None:
        if sqlite:
            # FULL, because an acknowledgement promises that the reading outlives a power cut.
            pragmas = ["journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "cache_size=-16000"]
            for pragma in [*pragmas, "journal_size_limit=33554432"]:
                driver.execute(f"PRAGMA {pragma}")
        else:
            # A gateway that freezes in mid-transaction must not hold up the one that takes over.
            driver.execute(f"SET idle_in_transaction_session_timeout = '{_WAIT_S}s'")
            driver.execute("SET jit = off")
            driver.commit()

    if sqlite:

        @event.listens_for(engine, "begin")
        def begin(connection: Connection) -> None:
            writing = connection.get_execution_options().get("writing")
            connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")

    return engine


class _Open(threading.local):
    connection: Connection | None = None
    writing = False


class Database:
    def __init__(self, engine: Engine, clock: Callable[[], float]) -> None:
        self.engine = engine
        self.clock = clock
        self.term: int | None = None  # of the lease, on the copy that ingest and the jobs write through
        self.file = Path(engine.url.database or "") if engine.name == "sqlite" else None
        self._open = _Open()
        self._writer = threading.Lock()  # spares this process's threads SQLite's sleep-and-retry
        self._reader = engine if self.file else engine.execution_options(isolation_level="REPEATABLE READ")

    def now_ms(self) -> int:
        return round(self.clock() * 1000)

    @property
    def name(self) -> str:
        """For messages, so without a password."""
        url = self.engine.url
        return str(self.file or f"{url.database} on {url.host or 'this machine'}")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent view. Inside another transaction of this thread, it is that transaction."""
        if self._open.connection is not None:
            yield self._open.connection
            return
        with self._transaction(self._reader, writing=False) as connection:
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Commits when the outermost such block of this thread ends well. It holds up ingest meanwhile."""
        if self._open.connection is not None and self._open.writing:
            yield self._open.connection
            return
        with self._writer, self._transaction(self.engine, writing=True) as connection:
            term = connection.scalar(_TERM)
            if self.term not in (None, term):
                raise LeaseLost("Another gateway has taken over this store.")
            yield connection

    @contextmanager
    def _transaction(self, engine: Engine, *, writing: bool) -> Iterator[Connection]:
        outer = self._open.connection
        try:
            with engine.connect().execution_options(writing=writing) as connection, connection.begin():
                self._open.connection, self._open.writing = connection, writing
                yield connection
        except (DBAPIError, sqlite3.Error) as error:  # `fetch_rows` meets the driver's own
            if is_unavailable(error):
                raise self.unavailable(error) from error
            raise
        finally:
            self._open.connection, self._open.writing = outer, False

    def unavailable(self, error: Exception) -> StoreUnavailable:
        cause = str(getattr(error, "orig", error)).partition("\n")[0].rstrip(".")
        return StoreUnavailable(f"The store {self.name} cannot be used: {cause}.")

    def counter(self, name: str) -> int:
        with self.read() as connection:
            return connection.scalar(select(counters.c.value).where(counters.c.name == name)) or 0

    def set_counter(self, name: str, value: int) -> int:
        with self.write() as connection:
            insert_rows(connection, counters, [(name, value)], "replace")
        return value

    def count(self, name: str, more: int = 1) -> int:
        with self.write():
            return self.set_counter(name, self.counter(name) + more)

    @staticmethod
    def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
        """Insert rows, or update the given columns of those whose primary key is taken."""
        if rows:
            connection.execute(_upsert(connection.dialect.name, table, tuple(rows[0])), rows)


@lru_cache
def _upsert(dialect: str, table: Table, columns: tuple[str, ...]) -> Executable:
    from sqlalchemy.dialects import postgresql, sqlite

    statement = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    changes = {name: statement.excluded[name] for name in columns if not table.c[name].primary_key}
    if not changes:
        return statement.on_conflict_do_nothing()
    return statement.on_conflict_do_update(index_elements=list(table.primary_key), set_=changes)


def insert_rows(
    connection: Connection, table: Table, rows: Sequence[Sequence[Any]], on_conflict: OnConflict = "fail"
) -> None:
    """The fast way in: tuples in the order of the table's columns, less `id` where the database assigns it.

    SQLAlchemy's handling of each row would cost more than the database does. No two rows may share a key.
    """
    if not rows:
        return
    columns = [column for column in table.c if column is not table.autoincrement_column]
    head = f"INSERT INTO {table.name} ({', '.join(column.name for column in columns)})"
    tail = "" if on_conflict == "fail" else "ON CONFLICT DO NOTHING"
    if on_conflict == "replace":
        values = [column.name for column in columns if not column.primary_key]
        old, new = (", ".join(f"{side}.{name}" for name in values) for side in (table.name, "excluded"))
        differs = "IS NOT" if connection.dialect.name == "sqlite" else "IS DISTINCT FROM"
        tail = (
            f"ON CONFLICT ({', '.join(table.primary_key.columns.keys())}) DO UPDATE"
            f" SET {', '.join(f'{name} = excluded.{name}' for name in values)}"
            f" WHERE ({old}) {differs} ({new})"
        )
    if connection.dialect.name == "postgresql":
        arrays = ", ".join(f"%b::{column.type.compile(connection.dialect)}[]" for column in columns)
        by_column = tuple(map(list, zip(*rows, strict=True)))
        connection.exec_driver_sql(f"{head} SELECT * FROM unnest({arrays}) {tail}", by_column)
        return
    # Many rows to a statement: Python gives up its lock at each, and a busy thread is slow to hand it back.
    row = f"({', '.join('?' * len(columns))})"
    done = 0
    for size in (256, 16, 1):
        end = done + (len(rows) - done) // size * size
        if end > done:
            sets = [tuple([v for r in rows[i : i + size] for v in r]) for i in range(done, end, size)]
            connection.exec_driver_sql(f"{head} VALUES {', '.join([row] * size)} {tail}", sets)
        done = end


def fetch_rows(connection: Connection, query: Executable) -> list[tuple[Any, ...]]:
    """The fast way out: the driver's own tuples."""
    with connection.execute(query) as result:
        return result.cursor.fetchall()  # type: ignore[return-value]
