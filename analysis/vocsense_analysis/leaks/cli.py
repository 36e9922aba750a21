"""`vocsense leaks`."""

from pathlib import Path

import click

from vocsense_analysis.table_options import TableOptions, table_options
from vocsense_core.commands import INPUT_FILE, OUTPUT_FILE, LazyGroup, note, working
from vocsense_core.errors import VocsenseError


@click.group(cls=LazyGroup, extra="analysis")
def leaks() -> None:
    """Find, place and weigh leaks in recorded readings."""


@leaks.command()
@click.option(
    "--readings", type=INPUT_FILE, required=True, help="time, station, the gas, wind_speed, wind_direction."
)
@click.option("--stations", type=INPUT_FILE, required=True, help="station, latitude, longitude; height in m.")
@click.option("--quantity", required=True, help="The gas's column, as voc or methane.")
@click.option("--equipment", type=INPUT_FILE, help="equipment, latitude, longitude; height and radius in m.")
@click.option("--outlines", type=INPUT_FILE, help="GeoJSON with the fence, and named equipment.")
@click.option(
    "-o", "--output", type=OUTPUT_FILE, required=True, help="A row for each estimate as it is issued."
)
@click.option("--report", type=OUTPUT_FILE, help="Also write an HTML report.")
@table_options
def find(
    readings: Path,
    stations: Path,
    quantity: str,
    equipment: Path | None,
    outlines: Path | None,
    output: Path,
    report: Path | None,
    table: TableOptions,
) -> None:
    """Go through the readings as a gateway would have, and give each leak's place and rate."""
    from vocsense_analysis.leaks import findings, from_tables, listings
    from vocsense_analysis.leaks.estimate import sentence
    from vocsense_analysis.outlines import read_outlines
    from vocsense_analysis.tables import column_name, read_series, write_table
    from vocsense_core.times import parse_zone
    from vocsense_core.units import expressed_as

    boxes, quantity = listings.read_spots(stations, "station", table), column_name(quantity)
    drawn, fences = (
        listings.spots_of_outlines(read_outlines(outlines, all_properties=True)) if outlines else ([], [])
    )
    if outlines and not (drawn or fences):
        raise VocsenseError(f"{outlines} has no fence and no named equipment.")
    listed = listings.read_spots(equipment, "equipment", table) if equipment else drawn
    read = read_series(readings, table)
    note(*read.notes)
    zone = parse_zone(table.zone) if table.zone else read.zone
    try:
        recorded = list(from_tables.sites(read, quantity, boxes, listed, fences, note))
    except VocsenseError as error:
        raise VocsenseError(f"{readings} and {stations}: {error}") from error
    with working("Looking for leaks"):
        sites = findings.find(recorded)
    gas = expressed_as(quantity, read.units[quantity])
    estimates = findings.estimates_table((one for site in sites for one in site.estimates), zone)
    write_table(estimates.assign(gas=gas or quantity), output)
    if report:
        from vocsense_analysis.leaks.recording_report import recording_report

        recording_report(sites, readings.name, quantity, read.units[quantity], zone).write(report)
    found = sorted((leak for site in sites for leak in site.leaks), key=lambda leak: leak.start_s)
    note(*(f"{leak.leak}. {sentence(leak, zone, gas, dated=True)}" for leak in found))
    note(f"{len(found) or 'No'} leak{'s' * (len(found) != 1)} found.")
