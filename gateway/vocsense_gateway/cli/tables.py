"""`vocsense gateway import` and `export`."""

from pathlib import Path
from typing import Any

import click

from vocsense_analysis.table_options import TableOptions, table_options
from vocsense_core.commands import INPUT_FILE, OUTPUT_FILE, from_option, note, to_option, working
from vocsense_core.times import parse_period
from vocsense_gateway.cli.options import IN_SITE_ZONE, opened, progress, site_argument, who


@click.command("import")
@site_argument
@click.option("--readings", type=INPUT_FILE, help="Time, station, and a column for each quantity.")
@click.option("--stations", type=INPUT_FILE, help="Station, latitude and longitude.")
@click.option("--station", help="The name for readings that have no station column.")
@table_options
def import_(
    folder: Path, readings: Path | None, stations: Path | None, station: str | None, table: TableOptions
) -> None:
    """Add history from a table, as hourly means."""
    if not (readings or stations):
        raise click.UsageError("Give --readings, --stations or both.")
    from vocsense_gateway.ingest.importing import import_files

    with opened(folder) as (_, store), progress("Importing") as advance:
        done, notes = import_files(store, readings, stations, station, table, who(), advance)
    for text in notes:
        note(text)
    click.echo(f"Imported {' and '.join(done)}.")


@click.command()
@site_argument
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="CSV, gzipped if it ends in .gz.")
@click.option("--hourly", is_flag=True, help="Hourly means, in the form that `import` and `forecaster` read.")
@click.option("--minutes", is_flag=True, help="Minute means.")
@click.option("--raw", is_flag=True, help="One box's raw signals, in the form that `calibrator` reads.")
@click.option(
    "--flags", "detail", is_flag=True, help="Give means their flags, calibration ids, peaks and more."
)
@click.option("--original", is_flag=True, help="Give readings as received, before any recalibration.")
@click.option("--stations", type=OUTPUT_FILE, help="Also write each box's place, for `forecaster train`.")
@click.option("--box", "boxes", multiple=True, help="Only this box or station. Repeatable.")
@click.option("--quantity", "quantities", multiple=True, help="Only this quantity. Repeatable.")
@click.option(
    "--unit", "units", multiple=True, metavar="QUANTITY=UNIT", help="As 'voc=ug/m3 as benzene'. Repeatable."
)
@from_option(IN_SITE_ZONE)
@to_option()
def export(
    folder: Path,
    output: Path,
    hourly: bool,
    minutes: bool,
    raw: bool,
    detail: bool,
    original: bool,
    stations: Path | None,
    boxes: tuple[str, ...],
    quantities: tuple[str, ...],
    units: tuple[str, ...],
    start: str | None,
    end: str | None,
) -> None:
    """Write a table: every reading with its flags and calibration id, unless told otherwise."""
    if hourly + minutes + raw + original > 1:
        raise click.UsageError("Give only one of --hourly, --minutes, --raw and --original.")
    if raw and (len(boxes) != 1 or units):
        raise click.UsageError("--raw needs one --box, and takes no --unit.")
    from vocsense_analysis.tables import column_name
    from vocsense_gateway.reports import exports

    kind: Any = "hour" * hourly + "minute" * minutes + "raw" * raw + "original" * original or "reading"
    with opened(folder) as (site, store), working("Exporting"):
        known = store.units.all()
        names = [name if name in known else column_name(name) for name in quantities]
        selection = exports.Selection(boxes, names, *parse_period(start, end, site.zone))
        rows, notes = exports.write_export(
            store.in_units(exports.parse_units(units)), kind, selection, output, stations, detail
        )
    for text in notes:
        note(text)
    hint = " Imported stations, and readings past retention, have only means: see --hourly."
    note(f"Wrote {rows:,} rows to {output}.{'' if rows or hourly else hint}")
