import gzip
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from support.fake_box import DAY, HOUR, T0, received
from vocsense_core import topics
from vocsense_core.errors import VocsenseError
from vocsense_core.records import CommandResult, Event, Gap, Routine
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.site import Site
from vocsense_gateway.store import schema, tables

FILES = Path(__file__).parent.parent / "formats/format-1"
MESSAGE, STORE = FILES / "message.bin", FILES / "store.db.gz"
SECOND = """\
import sqlalchemy as sa
from alembic import op

revision, down_revision = "9999", "{newest}"

def upgrade():
    op.add_column("boxes", sa.Column("colour", sa.Text))
    {more}
"""


def has_the_other_records(store):
    assert store.records.health()["old"][0].failing == {"sht4x": "silent"}
    assert store.records.find(Routine)[0].record.points[0].signal_mv == 65
    assert [len(store.records.find(kind)) for kind in (Gap, Event, CommandResult)] == [1, 1, 1]


def test_a_box_of_the_first_format_is_understood(store):
    Ingest(store).take([(topics.records("old"), MESSAGE.read_bytes())])
    store.rollups.catch_up()
    found = store.means.hours(T0, T0 + HOUR)[["quantity", "mean", "calibration"]]
    assert (found.values.tolist(), store.records.set_aside()) == ([["pm25", 7, "c1"], ["voc", 30, "c1"]], [])
    has_the_other_records(store)


def test_a_store_of_the_first_format_opens_with_today_s_tables_and_all_its_data(tmp_path):
    (tmp_path / "store.db").write_bytes(gzip.decompress(STORE.read_bytes()))
    with Site.create(tmp_path).open_store() as store:
        with store.read() as connection:
            lacking = compare_metadata(MigrationContext.configure(connection), tables.metadata)
        assert lacking == [], "the tables have changed without a migration"
        store.changes.touch("old", 0, T0 + 3 * DAY)
        store.rollups.catch_up()
        assert store.means.hours(T0, T0 + 3 * DAY, ["voc"])["partial"].tolist() == [30, 70, 70, 12]
        assert [value for _, value in received(store, "old")] == [10, 20, 30, 40, 50, 60, 70]
        assert received(store, "undated") == [(0, 5)]
        assert [entry.action for entry in store.audit.entries()] == ["flag"]
        has_the_other_records(store)


def test_a_migration_runs_whole_or_not_at_all_and_an_older_release_then_refuses(site, store, tmp_path):
    def state():
        with store.read() as connection:
            columns = [column["name"] for column in inspect(connection).get_columns("boxes")]
            return schema.format_of(connection), "colour" in columns

    newest, _ = state()
    later = shutil.copytree(schema.MIGRATIONS, tmp_path / "migrations")
    (later / "versions/9999_colour.py").write_text(
        SECOND.format(newest=newest, more="raise KeyboardInterrupt")
    )
    with pytest.raises(KeyboardInterrupt):
        schema.prepare(store, later)
    assert state() == (newest, False)
    (later / "versions/9999_colour.py").write_text(SECOND.format(newest=newest, more=""))
    schema.prepare(store, later)
    assert state() == ("9999", True)
    with pytest.raises(VocsenseError, match="format 9999, newer than this release's"):
        site.open_store()


def test_another_file_or_database_is_left_alone(tmp_path):
    site, file = Site.create(tmp_path), tmp_path / "store.db"
    file.unlink()
    with closing(sqlite3.connect(file)) as other:
        other.execute("CREATE TABLE invoices (id)")
    with pytest.raises(VocsenseError, match="not vocsense's"):
        site.open_store(create=True)
    file.write_text("not a database, whatever its name" * 9)
    with pytest.raises(VocsenseError, match="file is not a database"):
        site.open_store()


def test_a_lost_store_is_not_replaced_unasked(vocsense, tmp_path):
    site = Site.create(tmp_path / "site")
    for lose in (Path.unlink, Path.touch):
        lose(site.folder / "store.db")
        said = vocsense("gateway", "backup", site.folder, "-o", tmp_path / "b.tar.gz", status=1).output
        assert "store.db is missing or empty" in said
    assert "Started an empty store" in vocsense("gateway", "init", site.folder).output
    vocsense("gateway", "backup", site.folder, "-o", tmp_path / "b.tar.gz")
