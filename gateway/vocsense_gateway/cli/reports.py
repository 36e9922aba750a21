"""`vocsense gateway flag`, `audit`, `report` and `certificate`."""

import re
from datetime import date, timedelta, tzinfo
from pathlib import Path

import click

from vocsense_core.commands import OUTPUT_FILE, from_option, note, to_option, working
from vocsense_core.times import parse_period, to_datetime
from vocsense_gateway.cli.options import IN_SITE_ZONE, opened, progress, site_argument, who


def show(header: list[str], rows: list[list[object]], otherwise: str) -> None:
    if not rows:
        click.echo(otherwise)
        return
    # Users' text must not move the cursor or forge a line.
    cells = [header, *([re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    click.echo("\n".join("  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells))


@click.command()
@site_argument
@click.argument("box")
@from_option(IN_SITE_ZONE)
@to_option()
@click.option("--reason", help="Why, for the record.")
@click.option("--quantity", help="Only this quantity. Default: all of the box's.")
@click.option("--suspect", is_flag=True, help="Mark it suspect (kept in means, off the map), not invalid.")
@click.option("--undo", type=int, metavar="NUMBER", help="Remove this flag period.")
@click.option("--by", help="Your name, recorded beside your login.")
def flag(
    folder: Path,
    box: str,
    start: str | None,
    end: str | None,
    reason: str | None,
    quantity: str | None,
    suspect: bool,
    undo: int | None,
    by: str | None,
) -> None:
    """Set aside a period of BOX's data, or undo that. With no options, list its flag periods.

    The readings stay as they came, and means are worked out again.
    """
    from vocsense_core.flags import Flag, flag_names

    adding, reason = bool(start or end or quantity or suspect), (reason or "").strip()
    if adding and undo is not None:
        raise click.UsageError("--undo removes a whole period, and takes only --reason and --by.")
    if undo is None and (adding or reason) and not (start and end and reason):
        raise click.UsageError("A flag period needs --from, --to and --reason.")
    name = f"{by} ({who()})" if by else who()
    with opened(folder) as (site, store):
        store.boxes.require(box)
        if undo is not None:
            store.overlays.unflag(undo, who=name, reason=reason, box=box)
            done = f"Flag period {undo} is removed"
        elif start and end:
            start_ms, end_ms = parse_period(start, end, site.zone)
            mark = Flag.SUSPECT if suspect else Flag.INVALIDATED
            number = store.overlays.flag(box, start_ms, end_ms, mark, quantity, reason=reason, who=name)
            span = f"from {site.when(start_ms)} to {site.when(end_ms)}"
            done = f"Flag period {number}: {box} {quantity or '(all)'} is {flag_names(mark)[0]} {span}"
            if end_ms > store.now_ms() and not suspect:
                note(f"It reaches into the future: these readings raise no alarm until {site.when(end_ms)}.")
        else:
            rows: list[list[object]] = [
                [
                    *(p.id, p.quantity or "all", site.when(p.start_ms), site.when(p.end_ms)),
                    *("removed" if p.removed_ms else " ".join(flag_names(p.flag)), p.who, p.reason),
                ]
                for p in store.overlays.periods(box, removed=True)
            ]
            show(
                ["No.", "Quantity", "From", "To", "Flag", "Who", "Reason"], rows, f"{box} has no flag period."
            )
            return
        with working("Redoing the means"):
            store.rollups.catch_up()
    click.echo(f"{done}, and its means are recomputed.")


@click.command()
@site_argument
@from_option(IN_SITE_ZONE)
@to_option()
@click.option("--subject", help='Only this box, or "levels", or "incident 12".')
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write it as CSV.")
def audit(folder: Path, start: str | None, end: str | None, subject: str | None, output: Path | None) -> None:
    """Show who changed flags, levels, models and enrolments, and who answered incidents."""

    with opened(folder) as (site, store):
        entries = store.audit.entries(*parse_period(start, end, site.zone), subject)
    if output is None:
        rows: list[list[object]] = [[e.id, site.when(e.time_ms), *e[2:]] for e in entries]
        show(["No.", "Time", "Who", "Action", "Subject", "Detail"], rows, "The log has no such entry.")
        return
    from vocsense_analysis.tables import write_table
    from vocsense_gateway.reports.exports import audit_frame

    write_table(audit_frame(entries), output)
    note(f"Wrote {len(entries):,} entries to {output}.")


@click.command()
@site_argument
@click.option("--day", metavar="DATE", help="As 2027-03-14. Default: yesterday.")
@click.option("--quarter", help="As 2027Q1.")
@from_option(IN_SITE_ZONE)
@to_option()
@click.option("--box", "boxes", multiple=True, help="Only this box; may be repeated.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Default: report-PERIOD.html, here.")
@click.option("--leaks", type=OUTPUT_FILE, help="Also write the period's leaks to this CSV file.")
def report(
    folder: Path,
    day: str | None,
    quarter: str | None,
    start: str | None,
    end: str | None,
    boxes: tuple[str, ...],
    output: Path | None,
    leaks: Path | None,
) -> None:
    """Write the printable report of a day, a quarter or any period.

    It has exceedances, leaks and their mass, incidents, completeness, detection limits and certificates.
    """
    if sum(map(bool, (day, quarter, start or end))) > 1 or bool(start) != bool(end):
        raise click.UsageError("Give --day, or --quarter, or both --from and --to.")
    from vocsense_analysis.tables import write_table
    from vocsense_gateway.reports.leak_masses import leak_table
    from vocsense_gateway.reports.period import period_report

    with opened(folder) as (site, store), progress("Report") as advance:
        if not (start and end):
            start, end = _quarter(quarter) if quarter else _day(site.zone, day, store.now_ms())
        store.rollups.catch_up()
        period = parse_period(start, end, site.zone)
        written = period_report(site, store, *period, boxes, advance)
        if leaks:
            write_table(leak_table(site, store, *period, boxes), leaks)
    output = output or Path(f"report-{re.sub(r'[^0-9Q-]', '', (quarter or start[:10]).upper())}.html")
    written.write(output)
    click.echo(f"Wrote {output}{f' and {leaks}' if leaks else ''}.")


def _day(zone: tzinfo, text: str | None, now_ms: int) -> tuple[str, str]:

    try:
        day = date.fromisoformat(text) if text else to_datetime(now_ms, zone).date() - timedelta(days=1)
        return str(day), str(day + timedelta(days=1))
    except ValueError, OverflowError:
        raise click.BadParameter(f"{text!r} is not a date such as 2027-03-14.", param_hint="--day") from None


def _quarter(text: str) -> tuple[str, str]:
    if not (match := re.fullmatch(r"(\d{4})[- ]?Q([1-4])", text.upper())):
        raise click.BadParameter(f"{text!r} is not a quarter such as 2027Q1.", param_hint="--quarter")
    first = int(match[1]) * 12 + 3 * (int(match[2]) - 1)
    start, end = (f"{month // 12:04}-{month % 12 + 1:02}-01" for month in (first, first + 3))
    return start, end


@click.command()
@site_argument
@click.argument("box")
@click.argument("number", required=False)
@click.option("-o", "--output", type=OUTPUT_FILE, help="Default: certificate-BOX-NUMBER.html, here.")
def certificate(folder: Path, box: str, number: str | None, output: Path | None) -> None:
    """Write the certificate of routine NUMBER, or of the `last`.

    With no NUMBER, list BOX's routines, each sensor's wear, and when its next check is due.
    """
    from vocsense_gateway.health import wear
    from vocsense_gateway.reports import certificates

    with opened(folder) as (site, store):
        routines = certificates.routines_of(store, box)
        if number or output:
            number = routines[-1].record.id if number in (None, "last") and routines else number or "last"
            output = output or Path(re.sub(r"[^\w.-]", "_", f"certificate-{box}-{number}.html"))
            certificates.certificate(site, store, box, number).write(output)
            click.echo(f"Wrote {output}.")
            return
        rows: list[list[object]] = [
            [r.id, site.when(stored.time_ms), r.quantity, r.kind, r.outcome, r.technician]
            for stored in routines
            for r in [stored.record]
        ]
        show(
            ["Number", "Ended", "Quantity", "Routine", "Outcome", "Technician"],
            rows,
            f"{box} has sent no routine.",
        )
        for worn in wear.wear(store, box):
            left = (
                certificates.wear_sentence(site, worn)
                if worn.points
                else "Its sensitivity has not been measured."
            )
            due = f" Next check due {site.when(worn.next_due_ms)}." if worn.next_due_ms else ""
            click.echo(f"{worn.quantity}: {left}{due}")
