"""The one reader and writer of tables."""

from vocsense_analysis.table_options import TableOptions
from vocsense_analysis.tables.listings import read_panel, read_places, read_stations
from vocsense_analysis.tables.names import column_name, header
from vocsense_analysis.tables.series import read_series
from vocsense_analysis.tables.sheet import Table
from vocsense_analysis.tables.writing import table_text, write_table, write_tables

__all__ = [
    "Table",
    "TableOptions",
    "column_name",
    "header",
    "read_panel",
    "read_places",
    "read_series",
    "read_stations",
    "table_text",
    "write_table",
    "write_tables",
]
