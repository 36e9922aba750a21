"""`vocsense gateway` commands for the fleet."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vocsense_core.commands import (
    INPUT_FILE,
    OUTPUT_FILE,
    from_option,
    note,
    to_option,
    working,
)
from vocsense_core.errors import VocsenseError
from vocsense_core.times import parse_period, parse_time, to_datetime
from vocsense_gateway.cli.options import IN_SITE_ZONE, opened, progress, site_argument, who

if TYPE_CHECKING:
    from vocsense_gateway.store.store import Store

_latitude = click.option("--latitude", type=click.FloatRange(-90, 90), help="Degrees north.")
_longitude = click.option("--longitude", type=click.FloatRange(-180, 180), help="Degrees east.")
_every = click.option("--all", "every", is_flag=True, help="Every box.")
_force = click.option("--force", is_flag=True, help="Use a model that failed its quality gate.")
_wait = click.option(
    "--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait for the boxes' answers."
)


@click.command()
@site_argument
@click.argument("box")
@_latitude
@_longitude
@click.option("--alarms", is_flag=True, help="Not a box: a device, such as a sampler, that may read alarms.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="The file to write.  [default: BOX.json]")
def enroll(
    folder: Path, box: str, latitude: float | None, longitude: float | None, alarms: bool, output: Path | None
) -> None:
    """Add a box, and write the one file that `edge init` needs."""
    from vocsense_gateway.fleet import membership

    place = _place(latitude, longitude)
    if (place is None) != alarms:
        raise click.UsageError("Give a box its --latitude and --longitude, or a listening device --alarms.")
    output = output or Path(f"{box}.json")
    with opened(folder) as (site, store):
        membership.enroll(site, store, box, place, output, who())
    click.echo(
        f"Wrote {output}. Keep it private, and delete it once it is on the {'device' if alarms else 'box'}."
    )
    _reload_broker(folder, needed=alarms)


@click.command()
@site_argument
@click.argument("box")
@click.option("--reason", default="", help="For the audit log.")
def revoke(folder: Path, box: str, reason: str) -> None:
    """Shut a box out. Its readings stay."""
    from vocsense_gateway.fleet import membership

    with opened(folder) as (site, store):
        membership.revoke(site, store, box, reason, who())
    click.echo(f"{box} is revoked.")
    _reload_broker(folder)


@click.command()
@site_argument
@click.argument("boxes", nargs=-1)
@click.option("--all", "every", is_flag=True, help="Every box, the broker and the gateway.")
def renew(folder: Path, boxes: tuple[str, ...], every: bool) -> None:
    """Renew certificates, or with no box list when they expire."""
    from vocsense_gateway.fleet import membership

    with opened(folder) as (site, store):
        if not boxes and not every:
            expiries = membership.expiries(site, store)
            for holder in sorted(expiries, key=expiries.__getitem__):
                click.echo(f"{to_datetime(expiries[holder], site.zone):%Y-%m-%d}  {holder}")
            if not expiries:
                click.echo("A site on loopback has no certificates.")
            return
        renewed = (
            membership.renew_all(site, store, who())
            if every
            else membership.renew_boxes(site, store, boxes, who())
        )
        click.echo(f"Renewed for {_count(renewed)}; each takes its certificate when it is next heard.")
        if every:
            click.echo("Renewed for the broker and the gateway: restart the gateway to use its new one.")
            _reload_broker(folder)


@click.command()
@site_argument
@click.argument("box")
@_latitude
@_longitude
@click.option("--away", is_flag=True, help="It is beside a reference, and stays off the field map.")
@click.option("--back", is_flag=True, help="It has returned to its last place in the field.")
@click.option("--since", metavar="TIME", help="When it moved.  [default: now]")
@click.option("--note", "remark", default="", help="For the box's history.")
def move(
    folder: Path,
    box: str,
    latitude: float | None,
    longitude: float | None,
    away: bool,
    back: bool,
    since: str | None,
    remark: str,
) -> None:
    """Record that a box has moved. Earlier readings stay at the earlier place."""
    place = _place(latitude, longitude)
    if back == (away or place is not None):
        raise click.UsageError("Give --latitude and --longitude, or --away, or --back alone.")
    from vocsense_gateway.fleet import membership

    with opened(folder) as (site, store), working("Redoing the means"):
        since_ms = parse_time(since, site.zone) if since else store.now_ms()
        text = membership.move(site, store, box, place, since_ms, away=away, note=remark, who=who())
    click.echo(f"{box} is {text}.")


@click.command()
@site_argument
@click.argument("model", type=INPUT_FILE, required=False)
@click.argument("boxes", nargs=-1)
@_every
@_force
@_wait
def push(
    folder: Path, model: Path | None, boxes: tuple[str, ...], every: bool, force: bool, wait: float
) -> None:
    """Send a calibrator to boxes, offline ones too; with no model, list what was sent."""
    from vocsense_gateway.fleet import commands
    from vocsense_gateway.fleet.recalibration import read_calibrator

    with opened(folder) as (_, store):
        if model is None:
            _show_commands(store, None)
            return
        names = _chosen(store, boxes, every)
        _await_answers(
            store, commands.push(store, names, read_calibrator(model, force)[0], force, who()), wait
        )


@click.command()
@site_argument
@click.argument("quantity")
@click.argument("boxes", nargs=-1)
@_every
@_wait
def rollback(folder: Path, quantity: str, boxes: tuple[str, ...], every: bool, wait: float) -> None:
    """Have boxes go back to the calibrator that they had before."""
    from vocsense_gateway.fleet import commands

    with opened(folder) as (_, store):
        _await_answers(store, commands.roll_back(store, _chosen(store, boxes, every), quantity, who()), wait)


@click.command()
@site_argument
@click.argument("box")
@click.argument("model", type=INPUT_FILE, required=False)
@from_option(IN_SITE_ZONE, required=True)
@to_option("[default: now]")
@click.option("--zero", is_flag=True, help="Subtract the PID's learnt zero, with no MODEL.")
@click.option("--pid", metavar="NAME", help="With --zero, the PID's model.  [default: as its span shows]")
@click.option("--undo", metavar="QUANTITY", help="Go back to the values that the box sent.")
@_force
def recalibrate(
    folder: Path,
    box: str,
    model: Path | None,
    start: str,
    end: str | None,
    zero: bool,
    pid: str | None,
    undo: str | None,
    force: bool,
) -> None:
    """Recompute a period under a new model, or less the PID's learnt zero. The originals stay."""
    from vocsense_gateway.fleet import recalibration, zeroing

    if (model is not None) + zero + (undo is not None) != 1:
        raise click.UsageError("Give a MODEL, or --zero, or --undo QUANTITY.")
    if pid and not zero:
        raise click.UsageError("--pid goes with --zero.")
    with opened(folder) as (site, store), progress("Recalibrating") as advance:
        period = parse_period(start, end, site.zone, store.now_ms())
        if zero:
            outcome, remark = zeroing.subtract_zero(site, store, box, pid, period, who(), advance)
        elif model is None:
            outcome, remark = recalibration.undo_period(site, store, box, str(undo), period, who())
        else:
            calibrator = recalibration.read_calibrator(model, force)[1]
            outcome, remark = recalibration.recalibrate_period(
                site, store, box, calibrator, period, who(), advance
            )
    if remark:
        note(remark)
    click.echo(outcome)


@click.command()
@site_argument
@click.argument("box")
@click.argument("model", type=INPUT_FILE, required=False)
@click.option("--reference", metavar="STATION", help="The station that the box stands beside.")
@from_option(f"{IN_SITE_ZONE}  [default: now]")
@click.option("--stop", metavar="QUANTITY", help="Stop following. Corrected readings stay corrected.")
@_force
def follow(
    folder: Path,
    box: str,
    model: Path | None,
    reference: str | None,
    start: str | None,
    stop: str | None,
    force: bool,
) -> None:
    """Keep correcting a box's drift against a reference beside it."""
    from vocsense_gateway.fleet import drift_correction
    from vocsense_gateway.fleet.recalibration import read_calibrator

    with opened(folder) as (site, store):
        if stop and model is None:
            drift_correction.stop_following(store, box, stop, who())
            click.echo(f"{box} no longer follows a reference for {stop}.")
            return
        if stop or model is None or reference is None:
            raise click.UsageError("Give a MODEL and --reference, or --stop QUANTITY.")
        data, calibrator = read_calibrator(model, force)
        start_ms = parse_time(start, site.zone) if start else store.now_ms()
        drift_correction.follow(store, box, reference, data, start_ms, who())
    click.echo(
        f"The gateway will correct the {calibrator.card.target} of {box} against {reference}, hour by hour."
    )


def _place(latitude: float | None, longitude: float | None) -> tuple[float, float] | None:
    if latitude is None and longitude is None:
        return None
    if latitude is None or longitude is None or math.isnan(latitude + longitude):
        raise click.UsageError("Give both --latitude and --longitude, as numbers.")
    return latitude, longitude


def _count(boxes: Sequence[str]) -> str:
    return boxes[0] if len(boxes) == 1 else f"{len(boxes)} boxes"


def _reload_broker(folder: Path, needed: bool = True) -> None:
    from vocsense_gateway.fleet import mosquitto

    config = folder / mosquitto.CONFIG_FILE
    if config.exists() and not mosquitto.reload_broker(folder) and needed:
        note(f"No broker runs here. If it has its own machine, copy {config.parent} there and restart it.")


def _chosen(store: Store, boxes: Sequence[str], every: bool) -> list[str]:
    from vocsense_gateway.fleet import membership

    if every == bool(boxes):
        raise click.UsageError("Name the boxes, or give --all.")
    return membership.reachable(store, boxes)


def _await_answers(store: Store, tokens: list[str], wait: float) -> None:
    from vocsense_gateway.fleet import commands

    with progress("Waiting for the boxes") as advance:
        commands.await_answers(store, tokens, wait, advance)
    outcomes = _show_commands(store, tokens)
    if False in outcomes or (wait and None in outcomes):
        later = "; those that are waiting will be sent it when they are heard" * (None in outcomes)
        raise VocsenseError(f"Not every box has done it{later}.")


def _show_commands(store: Store, tokens: list[str] | None) -> list[bool | None]:
    from vocsense_gateway.fleet import commands

    rows = commands.listed(store, tokens)
    for row in rows:
        model = row.sha256[:12] if row.kind == "install" else ""
        state = {None: "waiting for the box.", True: "done.", False: "refused."}[row.succeeded]
        what = " ".join(filter(None, [row.kind, row.quantity, model]))
        click.echo(f"{row.box}: {what}: {state} {row.answer}".strip())
    if not rows:
        click.echo("Nothing has been sent to a box.")
    return [row.succeeded for row in rows]
