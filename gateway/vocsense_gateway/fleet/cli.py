"""`vocsense gateway` commands for the fleet."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from vocsense_core.commands import INPUT_FILE, OUTPUT_FILE, note, progress_bar, working
from vocsense_core.errors import VocsenseError
from vocsense_gateway.options import site_argument, who

if TYPE_CHECKING:
    from vocsense_core.calibrator import Calibrator
    from vocsense_gateway.site import Site
    from vocsense_gateway.store.store import Store

_latitude = click.option("--latitude", type=click.FloatRange(-90, 90), help="Degrees north.")
_longitude = click.option("--longitude", type=click.FloatRange(-180, 180), help="Degrees east.")
_every = click.option("--all", "every", is_flag=True, help="Every box.")
_force = click.option("--force", is_flag=True, help="Use a model that failed its quality gate.")
_wait = click.option(
    "--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait for the boxes' answers."
)


@contextmanager
def _opened(folder: Path) -> Iterator[tuple["Site", "Store"]]:
    from vocsense_gateway.site import Site

    site = Site(folder)
    with site.open_store() as store:
        yield site, store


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
    if output.is_file():
        raise VocsenseError(f"{output} exists, and may hold a box's only key: remove it, or give -o.")
    with _opened(folder) as (site, store):
        try:
            membership.enroll(site, store, box, place, output, who())
        except BaseException:
            if output.is_file() and not output.is_symlink():
                output.unlink()  # a key that is not on record could never be revoked
            raise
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

    with _opened(folder) as (site, store):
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

    with _opened(folder) as (site, store):
        if not boxes and not every:
            expiries = membership.expiries(site, store)
            for holder in sorted(expiries, key=expiries.__getitem__):
                click.echo(f"{datetime.fromtimestamp(expiries[holder] / 1000, site.zone):%Y-%m-%d}  {holder}")
            if not expiries:
                click.echo("A site on loopback has no certificates.")
            return
        with store.write():  # all or none
            renewed = membership.renew_boxes(site, store, () if every else boxes, who())
            if every:
                membership.renew_site(site, store, who())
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
    with _opened(folder) as (site, store):
        store.boxes.require(box)
        since_ms = site.time_ms(since) if since else store.now_ms()
        if back:
            field = [p for p in store.boxes.placements(box) if not p.away and p.since_ms <= since_ms]
            if not field:
                raise VocsenseError(f"{box} has no earlier place: give --latitude and --longitude.")
            latitude, longitude = field[-1].latitude, field[-1].longitude
        where = "away for co-location" if away else f"at {latitude}, {longitude}"
        text = f"{where} since {_when(site, since_ms)}"
        with store.write():
            store.boxes.place(box, latitude, longitude, since_ms=since_ms, away=away, note=remark)
            store.audit.add(who(), "move", box, f"{text}. {remark}".strip())
        with working("Redoing the means"):
            store.rollups.catch_up()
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

    with _opened(folder) as (_, store):
        if model is None:
            _show_commands(store, None)
            return
        names = _chosen(store, boxes, every)
        data, calibrator = _calibrator(model, force)
        target = calibrator.card.target
        with store.write():
            tokens = commands.queue(store, names, "install", target, data, force)
            for name in names:
                store.audit.add(who(), "push", name, f"{target} model {calibrator.id}{', forced' * force}")
        _await_answers(store, tokens, wait)


@click.command()
@site_argument
@click.argument("quantity")
@click.argument("boxes", nargs=-1)
@_every
@_wait
def rollback(folder: Path, quantity: str, boxes: tuple[str, ...], every: bool, wait: float) -> None:
    """Have boxes go back to the calibrator that they had before."""
    from vocsense_gateway.fleet import commands

    with _opened(folder) as (_, store):
        names = _chosen(store, boxes, every)
        with store.write():
            tokens = commands.queue(store, names, "rollback", quantity)
            for name in names:
                store.audit.add(who(), "rollback", name, quantity)
        _await_answers(store, tokens, wait)


@click.command()
@site_argument
@click.argument("box")
@click.argument("model", type=INPUT_FILE, required=False)
@click.option("--from", "start", metavar="TIME", required=True, help="Start of the period.")
@click.option("--to", "end", metavar="TIME", help="Its end.  [default: now]")
@click.option("--undo", metavar="QUANTITY", help="Go back to the values that the box sent.")
@_force
def recalibrate(
    folder: Path, box: str, model: Path | None, start: str, end: str | None, undo: str | None, force: bool
) -> None:
    """Recompute a period from its raw signals under a new model. The originals stay."""
    from vocsense_core.times import HOUR_MS
    from vocsense_gateway.fleet import recalibration

    if (model is None) == (undo is None):
        raise click.UsageError("Give a MODEL, or --undo QUANTITY.")
    with _opened(folder) as (site, store), progress_bar() as bar:
        store.boxes.require(box)
        asked_ms, end_ms = site.time_ms(start), site.time_ms(end) if end else store.now_ms()
        start_ms, end_ms = recalibration.stored_part(store, box, asked_ms, end_ms)
        period = f"from {_when(site, start_ms)} to {_when(site, end_ms)}"
        if (store.means.next_hour(asked_ms, [box]) or start_ms) + HOUR_MS <= start_ms:
            note(f"No readings are kept from before {_when(site, start_ms)}: earlier means stay as they are.")
        if model is None:
            if not store.overlays.undo_recalibration(box, str(undo), start_ms, end_ms):
                raise VocsenseError(f"{box} has no recalibrated {undo} {period}.")
            store.audit.add(who(), "undo recalibration", box, f"{undo} {period}")
            outcome = f"The {undo} of {box} is as it was sent, {period}."
        else:
            calibrator = _calibrator(model, force)[1]
            recalibration.check_fit(store, box, calibrator, start_ms, end_ms)
            store.audit.add(
                who(), "recalibrate", box, f"{calibrator.card.target} {period}, model {calibrator.id}"
            )
            task, count = bar.add_task("Recalibrating", total=end_ms - start_ms), 0
            for block in recalibration.recalibrate(store, box, calibrator, start_ms, end_ms):
                count += len(block.time_ms)
                bar.update(task, completed=int(block.time_ms[-1]) - start_ms)
            outcome = (
                f"Recalibrated {count:,} {calibrator.card.target} readings of {box} with {calibrator.id}."
            )
        bar.add_task("Redoing the means", total=None)
        store.rollups.catch_up()
    click.echo(outcome)


@click.command()
@site_argument
@click.argument("box")
@click.argument("model", type=INPUT_FILE, required=False)
@click.option("--reference", metavar="STATION", help="The station that the box stands beside.")
@click.option("--from", "start", metavar="TIME", help="Correct readings from then on.  [default: now]")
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
    from vocsense_gateway.fleet import following

    with _opened(folder) as (site, store):
        store.boxes.require(box)
        if stop and model is None:
            following.stop_following(store, box, stop, who())
            click.echo(f"{box} no longer follows a reference for {stop}.")
            return
        if stop or model is None or reference is None:
            raise click.UsageError("Give a MODEL and --reference, or --stop QUANTITY.")
        store.boxes.require(reference)
        data, calibrator = _calibrator(model, force)
        start_ms = site.time_ms(start) if start else store.now_ms()
        following.follow(store, box, reference, data, start_ms, who())
    click.echo(
        f"The gateway will correct the {calibrator.card.target} of {box} against {reference}, hour by hour."
    )


def _place(latitude: float | None, longitude: float | None) -> tuple[float, float] | None:
    if latitude is None and longitude is None:
        return None
    if latitude is None or longitude is None or math.isnan(latitude + longitude):
        raise click.UsageError("Give both --latitude and --longitude, as numbers.")
    return latitude, longitude


def _when(site: "Site", time_ms: int) -> str:
    return datetime.fromtimestamp(time_ms // 1000, site.zone).isoformat()


def _count(boxes: Sequence[str]) -> str:
    return boxes[0] if len(boxes) == 1 else f"{len(boxes)} boxes"


def _reload_broker(folder: Path, needed: bool = True) -> None:
    from vocsense_gateway.fleet import mosquitto

    config = folder / mosquitto.CONFIG_FILE
    if config.exists() and not mosquitto.reload_broker(folder) and needed:
        note(f"No broker runs here. If it has its own machine, copy {config.parent} there and restart it.")


def _chosen(store: "Store", boxes: Sequence[str], every: bool) -> list[str]:
    from vocsense_gateway.fleet import membership

    if every == bool(boxes):
        raise click.UsageError("Name the boxes, or give --all.")
    return membership.reachable(store, boxes)


def _calibrator(path: Path, force: bool) -> tuple[bytes, "Calibrator"]:
    from vocsense_core.calibrator import Calibrator
    from vocsense_core.wire import MAX_MODEL_BYTES

    if path.stat().st_size > MAX_MODEL_BYTES:
        raise VocsenseError(f"{path} is over the limit of {MAX_MODEL_BYTES >> 20} MiB for a calibrator.")
    data = path.read_bytes()
    calibrator = Calibrator(data, str(path))
    if not calibrator.card.passed and not force:
        raise VocsenseError(
            f"{path} failed its quality gate, so using it takes --force. {calibrator.card.verdict}"
        )
    return data, calibrator


def _await_answers(store: "Store", tokens: list[str], wait: float) -> None:
    from vocsense_gateway.fleet import commands

    deadline = time.monotonic() + wait
    with progress_bar() as bar:
        task = bar.add_task("Waiting for the boxes", total=len(tokens))
        while time.monotonic() < deadline and not bar.finished:
            time.sleep(0.25)
            bar.update(
                task, completed=sum(row.succeeded is not None for row in commands.listed(store, tokens))
            )
    outcomes = _show_commands(store, tokens)
    if False in outcomes or (wait and None in outcomes):
        later = "; those that are waiting will be sent it when they are heard" * (None in outcomes)
        raise VocsenseError(f"Not every box has done it{later}.")


def _show_commands(store: "Store", tokens: list[str] | None) -> list[bool | None]:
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
