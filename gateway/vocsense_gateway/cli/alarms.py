"""`vocsense gateway test-alarm`."""

from pathlib import Path

import click

from vocsense_core.commands import note, working
from vocsense_core.errors import VocsenseError
from vocsense_gateway.cli.options import site_argument, who


@click.command("test-alarm")
@site_argument
@click.option("--route", "names", multiple=True, help="Only this route. Default: all, escalations too.")
def test_alarm(folder: Path, names: tuple[str, ...]) -> None:
    """Send a test page by every alarm route, and say which took it."""
    from vocsense_gateway.alarms.delivery.route_test import try_routes
    from vocsense_gateway.config.alarms import NO_LEVEL, NO_ROUTE
    from vocsense_gateway.site import Site

    site = Site(folder)
    if not site.settings.alarms.levels:
        note(NO_LEVEL)
    with site.open_store() as store, working("Waiting for the routes"):
        running, results = try_routes(site, store, names, who())
    if not running:
        note("No gateway is running, so no real alarm can go out, and MQTT was not tried.")
    for name, problem in results.items():
        click.echo(f"{name}: {f'FAILED. {problem}' if problem else 'delivered'}")
    if failed := [name for name, problem in results.items() if problem]:
        raise VocsenseError(f"The test did not get through by {', '.join(failed)}.")
    if not site.settings.alarms.routes and not names:
        raise VocsenseError(NO_ROUTE)
