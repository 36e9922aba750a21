"""`vocsense gateway complaint` and `coverage`."""

import re
from pathlib import Path

import click

from vocsense_core.commands import OUTPUT_FILE, from_option, note, to_option, working
from vocsense_core.times import DAY_HOURS, DAY_MS, parse_period, parse_time
from vocsense_gateway.cli.options import IN_SITE_ZONE, opened, site_argument
from vocsense_gateway.cli.reports import show


@click.command()
@site_argument
@click.option("--latitude", type=float, required=True, help="Of the place where it was smelt.")
@click.option("--longitude", type=float, required=True)
@click.option("--at", metavar="TIME", help=f"When it was smelt. Default: now. {IN_SITE_ZONE}")
@click.option("--minutes", type=int, help="How far the time may be out. Default: 20.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write the printable page, as HTML.")
def complaint(
    folder: Path, latitude: float, longitude: float, at: str | None, minutes: int | None, output: Path | None
) -> None:
    """Say whether a smell was "likely ours" or "from outside", or that the data "cannot tell"."""
    if at and not re.search(r"\d[Tt ]\d", at.strip()):
        raise click.BadParameter("give the day and the time, as in 2027-03-14T22:30.", param_hint="--at")
    from vocsense_analysis.leaks.complaint import ROUGHLY_MINUTES, Complaint
    from vocsense_gateway.reports.complaint_page import box_table, complaint_page
    from vocsense_gateway.reports.complaint_view import complaint_view

    with opened(folder) as (site, store), working("Following the air"):
        time_ms = parse_time(at, site.zone) if at else store.now_ms()
        asked = Complaint(
            latitude, longitude, time_ms // 1000, ROUGHLY_MINUTES if minutes is None else minutes
        )
        view = complaint_view(site, store, asked)
    click.echo(f"{view.verdict.capitalize()}. {view.reason}\n")
    click.echo("".join(f"{name + ':':<7}{text}\n" for name, text in view.facts.items()))
    table = box_table(view)
    show(list(table), table.to_numpy().tolist(), "")
    click.echo("\n".join(["", *view.caveats]))
    if output:
        complaint_page(site, view).write(output)
        note(f"Wrote {output}.")


@click.command()
@site_argument
@click.option("--hours", default=DAY_HOURS, show_default=True, help="Within which a leak is to be found.")
@from_option(f"Of the wind to use. Default: 28 days before the end. {IN_SITE_ZONE}")
@to_option("The boxes are taken as they stood then. Default: now.")
@click.option("--box", help="Where boxes stand in groups far apart: the group that holds this one.")
@click.option(
    "-o",
    "--output",
    "outputs",
    type=OUTPUT_FILE,
    multiple=True,
    help="A printable .html, a .csv or a .geojson; may be repeated.",
)
def coverage(
    folder: Path, hours: int, start: str | None, end: str | None, box: str | None, outputs: tuple[Path, ...]
) -> None:
    """Show the smallest leak that the boxes would find at each spot, and where another box would do most."""
    if any(path.suffix.lower() not in (".html", ".csv", ".geojson") for path in outputs):
        raise click.BadParameter("its name must end in .html, .csv or .geojson.", param_hint="--output")
    import msgspec

    from vocsense_analysis.tables import write_table
    from vocsense_core.files import write_whole
    from vocsense_gateway.leaks.questions import USUAL_WIND_DAYS, covered
    from vocsense_gateway.reports.coverage_page import coverage_page, equipment_table
    from vocsense_gateway.reports.coverage_view import coverage_geojson, coverage_table, coverage_view

    with opened(folder) as (site, store), working("Coverage"):
        start_ms, end_ms = parse_period(start, end, site.zone, store.now_ms())
        start_ms = start_ms if start else min(end_ms, store.now_ms()) - USUAL_WIND_DAYS * DAY_MS
        found = covered(site, store, start_ms, end_ms, hours, box)
        view = coverage_view(site, store, found)
    click.echo("\n".join([*view.summary, ""]))
    table = equipment_table(view)
    show(list(table), table.to_numpy().tolist(), "The site lists no equipment.")
    click.echo("\n".join(["", *view.caveats]))
    if len(view.groups) > 1:
        note(f"This is one of {len(view.groups)} groups of boxes: choose another with --box.")
    for path in outputs:
        match path.suffix.lower():
            case ".html":
                coverage_page(site, view).write(path)
            case ".csv":
                write_table(coverage_table(found), path)
            case _:
                write_whole(path, msgspec.json.encode(coverage_geojson(found, view)).decode())
        note(f"Wrote {path}.")
