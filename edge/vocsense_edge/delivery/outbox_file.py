"""The outbox's SQLite file.

Records have one ascending id, and a stream owns the ids from its first to the next stream's. With no index
and no mark per row, a reading dirties one page of the SD card.
"""

import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, suppress
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import msgspec

from vocsense_core.formats import check_format
from vocsense_core.ranges import Ranges

FORMAT = 1
_SCHEMA = f"""
BEGIN;
CREATE TABLE records (id INTEGER PRIMARY KEY, expendable INT, measured_ms INT, crc INT, data BLOB);
CREATE TABLE streams (id INTEGER PRIMARY KEY, crc INT, data BLOB);
CREATE TABLE layouts (id INTEGER PRIMARY KEY, crc INT, data BLOB);
CREATE TABLE progress (id INTEGER PRIMARY KEY, crc INT, data BLOB);
PRAGMA user_version = {FORMAT};
COMMIT;
"""
# Damage can change a value's type too.
_BLOB = "CAST(IFNULL(data, '') AS BLOB)"
_ROWS = f"SELECT rowid, expendable, CAST(IFNULL(measured_ms, 0) AS INT), CAST(crc AS INT), {_BLOB}"
_SPAN = f"{_ROWS} FROM records WHERE rowid >= ? AND rowid < ?"
_SUFFIXES = ("", "-wal", "-shm")
_LONGEST_PAGE = 200  # rows
_FARTHEST_SKIP = 2**24  # ids; more than a card holds


def checksum(id_: int, data: bytes) -> int:
    return zlib.crc32(data, id_ & 0xFFFFFFFF)


def ids_below(stop: int, *left_out: Ranges) -> Ranges:
    return Ranges([0, stop] if stop else []).without(chain(*left_out))


class Row(NamedTuple):
    id: int
    expendable: bool  # may go unsent when there is no room; a technician's routine, say, may not
    measured_ms: int  # time covered by all readings up to this one, so that a backlog is a subtraction
    crc: int  # SQLite does not notice a changed byte inside a value
    data: bytes

    def intact(self) -> bool:
        return checksum(self.id, self.data) == self.crc


class Progress(msgspec.Struct, array_like=True):
    """Which records need no sending, and what the other tables should hold.

    Stored as a MessagePack array, so field order is the format. It is saved seldom, because a lost
    acknowledgement only causes a repeat.
    """

    epoch: int | None = None
    acknowledged: list[int] = []  # the edges of ranges of ids
    gone: list[int] = []  # saved with each deletion
    written: int = 0  # every id below is held or gone: SQLite takes a garbled root page for a shorter table
    streams: dict[int, int] = {}  # a second copy, or one bad page would make every record undeliverable
    newest: tuple[int, int] = (0, 0)  # a reading's start and period in ms, to date a loss by


class Damage(sqlite3.DatabaseError):
    """Damage that SQLite itself has not noticed."""


_UNREADABLE = (sqlite3.DatabaseError, UnicodeDecodeError)  # the second from a message about a garbled schema


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, Damage | UnicodeDecodeError) or code in (
        sqlite3.SQLITE_CORRUPT,
        sqlite3.SQLITE_NOTADB,
        sqlite3.SQLITE_ERROR,  # a table has gone
    )


def move(source: Path, target: Path) -> None:
    for suffix in _SUFFIXES:
        Path(f"{target}{suffix}").unlink(missing_ok=True)
    for suffix in _SUFFIXES:
        with suppress(FileNotFoundError):
            Path(f"{source}{suffix}").rename(f"{target}{suffix}")


class OutboxFile:
    def __init__(self, path: Path, *, durable: bool = True) -> None:
        self._db = db = sqlite3.connect(path, check_same_thread=False)
        try:
            # One process owns the file, and SQLite then needs no shared-memory file, nor room for one.
            db.execute("PRAGMA locking_mode = EXCLUSIVE")
            version = self._number("PRAGMA user_version")
            check_format(version, FORMAT, path)
            db.execute(f"PRAGMA synchronous = {'FULL' if durable else 'OFF'}")
            db.execute("PRAGMA journal_mode = WAL")
            db.execute("PRAGMA cache_size = -256")
            db.execute("PRAGMA secure_delete = FAST")
            if not version:
                db.executescript(_SCHEMA)
            tables = db.execute("SELECT CAST(sql AS BLOB) FROM sqlite_master").fetchall()
            if [b"%s;" % (sql or b"") for (sql,) in tables] != _SCHEMA.encode().splitlines()[2:-2]:
                raise Damage("its tables are not an outbox's")
        except BaseException:
            db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def progress(self) -> Progress:
        return _progress(self._db)

    def streams(self) -> dict[int, int]:
        """First id: stream."""
        return _streams(self._db)

    def layout(self, layout_id: int) -> bytes | None:
        return _entries(self._db, "layouts").get(layout_id)

    def rows(self, span: range, limit: int, *, expendable_only: bool = False) -> list[Row]:
        query = f"{_SPAN} AND (expendable IS 1) >= ? ORDER BY rowid LIMIT ?"
        return list(map(Row._make, self._db.execute(query, (span.start, span.stop, expendable_only, limit))))

    def last_row(self) -> Row | None:
        found = self._db.execute(f"{_ROWS} FROM records ORDER BY rowid DESC LIMIT 1").fetchone()
        if found and not Row._make(found).intact():
            raise Damage("its last record fails its checksum")
        return found and Row._make(found)

    def used_bytes(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._number("PRAGMA page_size")

    def write(
        self,
        rows: Iterable[Row] = (),
        streams: Mapping[int, int] = {},
        layouts: Mapping[int, bytes] = {},
        progress: Progress | None = None,
        delete: Iterable[int] = (),
    ) -> None:
        with self._db as db:
            ids = [(id_,) for id_ in delete]
            if ids and db.executemany("DELETE FROM records WHERE id = ?", ids).rowcount != len(ids):
                raise Damage("a record is out of its place")
            db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?, ?)", rows)
            for table, entries in (
                ("streams", [(first, stream.to_bytes(8)) for first, stream in streams.items()]),
                ("layouts", list(layouts.items())),
                ("progress", [(0, msgspec.msgpack.encode(progress))] if progress else []),
            ):
                if entries:
                    checked = ((id_, checksum(id_, data), data) for id_, data in entries)
                    db.executemany(f"REPLACE INTO {table} VALUES (?, ?, ?)", checked)

    def checkpoint(self) -> None:
        """Lets the write-ahead log start over in the space that it already has."""
        self._db.execute("PRAGMA wal_checkpoint(RESTART)")

    def salvage(self, damaged: Path) -> tuple[int, Progress]:
        """Copy the undelivered records that can still be read, under their old keys.

        Gives their number, and the damaged file's progress as far as that can be read.
        """
        saved, streams, layouts, progress = Ranges(), {}, {}, Progress()
        with closing(sqlite3.connect(damaged)) as source:
            with suppress(*_UNREADABLE):
                source.execute("PRAGMA writable_schema = ON")  # reads a file that is cut short
                progress = _progress(source)
            with suppress(*_UNREADABLE):
                streams = _streams(source)
            with suppress(*_UNREADABLE):
                layouts = _entries(source, "layouts")
            # Without its key, a record that was already delivered would be stored twice.
            streams = progress.streams | streams
            wanted = Ranges([min(streams), 2**62] if streams else []).without(Ranges(progress.acknowledged))
            for span in wanted:
                for rows in _readable(source, span):
                    self.write(rows)
                    for row in rows:
                        saved.add(range(row.id, row.id + 1))
        gone = ids_below(max([progress.written, *saved.edges]), saved)
        self.write((), streams, layouts, msgspec.structs.replace(progress, gone=gone.edges))
        return sum(map(len, saved)), progress

    def _number(self, query: str) -> int:
        return self._db.execute(query).fetchone()[0]


def _entries(db: sqlite3.Connection, table: str) -> dict[int, bytes]:
    found = db.execute(f"SELECT rowid, CAST(crc AS INT), {_BLOB} FROM {table}").fetchall()
    if any(checksum(id_, data) != crc for id_, crc, data in found):
        raise Damage(f"its {table} fail their checksum")
    return {id_: data for id_, _, data in found}


def _streams(db: sqlite3.Connection) -> dict[int, int]:
    return {first: int.from_bytes(data) for first, data in _entries(db, "streams").items()}


def _progress(db: sqlite3.Connection) -> Progress:
    found = _entries(db, "progress")
    return msgspec.msgpack.decode(found[0], type=Progress) if found else Progress()


def _readable(db: sqlite3.Connection, span: range) -> Iterator[list[Row]]:
    start, skipped = span.start, 0
    while start < span.stop and skipped < _FARTHEST_SKIP:
        rows: list[Row] = []
        try:
            found = map(Row._make, db.execute(f"{_SPAN} ORDER BY rowid LIMIT 5000", (start, span.stop)))
            rows.extend(row for row in found if row.intact() and start <= row.id < span.stop)
            if not rows and skipped > _LONGEST_PAGE:  # before that, one garbled id may have ended the search
                return
        except _UNREADABLE:
            pass
        if rows:
            start, skipped = max(row.id for row in rows) + 1, 0
            yield rows
        else:
            step = 1 + skipped // 64  # row by row over one bad page, and faster over many
            start, skipped = start + step, skipped + step
