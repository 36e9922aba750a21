"""`vocsense gateway init`, `run`, `backup`, `restore` and `set-aside`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from vocsense_core.commands import INPUT_FILE, OUTPUT_FILE, note, working
from vocsense_core.times import iso
from vocsense_gateway.cli.options import opened, site_argument, who

if TYPE_CHECKING:
    from vocsense_gateway.runtime.daemon import Gateway

PORT = click.IntRange(0, 65535)


@click.command()
@site_argument
@click.option(
    "--host",
    "hosts",
    multiple=True,
    help="The name or address at which boxes reach the broker. Writes keys and a mosquitto configuration. "
    "Repeatable.",
)
@click.option("--mqtt-port", type=click.IntRange(1, 65535), help="[default: 1883, or 8883 with --host]")
@click.option("--name", help="The site's name on pages and alarms.  [default: the folder's]")
@click.option("--zone", help="The display zone, as Europe/Madrid.  [default: UTC]")
@click.option("--store", "url", metavar="URL", help="An empty PostgreSQL database, in place of SQLite.")
def init(
    folder: Path,
    hosts: tuple[str, ...],
    mqtt_port: int | None,
    name: str | None,
    zone: str | None,
    url: str | None,
) -> None:
    """Make a site folder. Without --host it serves this machine alone."""
    from vocsense_gateway.fleet.mosquitto import CONFIG_FILE
    from vocsense_gateway.runtime.maintenance import create_site, replace_missing_store
    from vocsense_gateway.site import SETTINGS_FILE

    if not (hosts or mqtt_port or name or zone or url) and replace_missing_store(folder, who()):
        click.echo(f"Started an empty store for {folder}. Place its boxes again, and repeat any revocation.")
        return
    site = create_site(folder, hosts, mqtt_port, name, zone, url, who())
    click.echo(f"Made the site {folder}. Its settings are in {folder / SETTINGS_FILE}.")
    if hosts:
        click.echo(f"Start its broker:   mosquitto -c {folder / CONFIG_FILE}")
    click.echo(f"Start the gateway:  vocsense gateway run {folder}")
    click.echo(f"Add a box:          vocsense gateway enroll {folder} BOX --latitude N --longitude E")
    for warning in site.settings.alarms.warnings():
        note(warning)


@click.command()
@site_argument
@click.option("--http-port", type=PORT, help="In place of [web] port; 0 takes any free one.")
@click.option("--mqtt-port", type=PORT, help="In place of [mqtt] port.")
def run(folder: Path, http_port: int | None, mqtt_port: int | None) -> None:
    """Take readings, raise alarms, forecast, and serve the dashboard."""
    import logging

    from vocsense_gateway.runtime.daemon import Gateway
    from vocsense_gateway.site import Site

    site = Site(folder)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    for package in ("vocsense_core", "vocsense_gateway"):
        logging.getLogger(package).setLevel(logging.INFO)
    for warning in site.settings.alarms.warnings():
        logging.warning(warning)
    serve(Gateway(site, mqtt_port=mqtt_port), http_port)


def serve(daemon: Gateway, http_port: int | None = None) -> None:
    import gc
    import signal
    import sys
    import time

    from vocsense_core.watchdog import Watchdog
    from vocsense_gateway.web.server import WebServer

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: signals.append(number))
    # Ingest gives up the interpreter at every read, and would wait 5 ms each time behind a busy forecast.
    sys.setswitchinterval(0.0005)
    watchdog = Watchdog()
    with daemon, WebServer(daemon.site, daemon.store, port=http_port, vitals=daemon.vitals) as web:
        gc.freeze()
        gc.set_threshold(50_000)  # a commit's objects die together, and collecting among them slows ingest
        click.echo(f"Dashboard at {web.url}, broker at {daemon.site.settings.mqtt.host}:{daemon.mqtt_port}")
        watchdog.ready()
        while not signals:
            if daemon.alive:
                watchdog.feed()
            time.sleep(0.2)
        watchdog.stopping()


@click.command()
@site_argument
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The file to write, as site.tar.gz.")
def backup(folder: Path, output: Path) -> None:
    """Save store, settings, keys and models in one file, while the gateway runs."""
    from vocsense_gateway.runtime.backup import back_up
    from vocsense_gateway.site import Site

    with working("Backing up"):
        back_up(Site(folder), output)
    click.echo(
        f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB). It holds the site's keys and passwords."
    )


@click.command()
@site_argument
@click.argument("file", metavar="BACKUP", type=INPUT_FILE)
@click.option("--store", "url", metavar="URL", help="Put the store in this empty PostgreSQL database.")
@click.option("--sqlite", is_flag=True, help="Put the store in the site's folder.")
def restore(folder: Path, file: Path, url: str | None, sqlite: bool) -> None:
    """Make SITE from a backup. Boxes then resend what came after it."""
    from vocsense_gateway.runtime import backup

    if url and sqlite:
        raise click.UsageError("Give --store or --sqlite, not both.")
    with working("Restoring"):
        made = backup.restore(file, folder, "" if sqlite else url, who())
    click.echo(f"Restored {folder} as of {made}. Once it runs, boxes resend what they still hold.")
    click.echo("Make again any enrolment, revocation, flag or user that came after the backup.")


@click.command("set-aside")
@site_argument
@click.option("--box", help="Only this box's.")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@click.option("--retry", is_flag=True, help="Try them all again, after an upgrade or a mended clock.")
def set_aside(folder: Path, box: str | None, limit: int, retry: bool) -> None:
    """List the records that could not be stored, and why."""
    with opened(folder) as (site, store):
        if retry:
            from vocsense_gateway.runtime.maintenance import retry_set_aside

            with working("Storing them"):
                click.echo(f"Stored {retry_set_aside(site, store)} readings.")
        for row in reversed(store.records.set_aside(box, limit)):
            line = f"{iso(row.received_ms)}  {row.box}  {row.records}  {row.reason}"
            click.echo("".join(c if c.isprintable() else "?" for c in line))
        click.echo(f"{store.counter('set_aside')} records have been set aside in all.")
