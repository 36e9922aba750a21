"""`vocsense edge`: setting up, running and looking at a box."""

from pathlib import Path

import click

from vocsense_core.commands import INPUT_FILE, LazyGroup
from vocsense_edge.folder import BoxFolder, folder_option

_ROUTINES = "zero span check multipoint capture maintenance replace install rollback"


@click.group(
    cls=LazyGroup,
    lazy={
        "doctor": "vocsense_edge.doctor.cli:doctor",
        "decode": "vocsense_edge.decode:decode",
        **{name: f"vocsense_edge.routines.cli:{name}" for name in _ROUTINES.split()},
    },
)
def edge() -> None:
    """Set up, run, diagnose and calibrate a field box."""


@edge.command()
@click.argument("file", type=INPUT_FILE, required=False)
@folder_option
@click.option("--name", help="The box's name, without FILE.  [default: this computer's]")
@click.option("--simulated", is_flag=True, help="Use emulated sensors, to try vocsense without hardware.")
def init(file: Path | None, folder: BoxFolder, name: str | None, simulated: bool) -> None:
    """Write a box's commented config.

    FILE comes from `vocsense gateway enroll`. Without it the box talks to a broker on this computer. On an
    existing box, FILE replaces the name, broker and keys, and the rest stays.
    """
    import socket

    from vocsense_core.enrolment import Enrolment, read_enrolment
    from vocsense_core.errors import VocsenseError
    from vocsense_core.topics import check_box_name
    from vocsense_edge.provisioning import provision_box

    if file and name:
        raise click.UsageError("FILE already names the box: leave out --name.")
    if folder.config.exists() and (not file or simulated):
        raise VocsenseError(f"{folder.config} is already there: edit it, or give another --folder.")
    if file:
        enrolment = read_enrolment(file)
    else:
        enrolment = Enrolment(box=check_box_name(name or socket.gethostname()), host="127.0.0.1", port=1883)
    if provision_box(folder, enrolment, simulated=simulated):
        advice = (
            "Start it with `vocsense edge run`"
            if simulated
            else "List what is fitted, then run `vocsense edge doctor`"
        )
        click.echo(f"Wrote {folder.config} for {enrolment.box}. {advice}.")
    else:
        click.echo(f"{enrolment.box} has its new enrolment: restart the daemon to use it.")
    if enrolment.key:
        click.echo(f"Delete {file}: it holds the box's key.")


@edge.command()
@folder_option
def run(folder: BoxFolder) -> None:
    """Measure and deliver until stopped."""
    import logging
    import os

    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # read when numpy is imported; idle threads spin
    from vocsense_edge import daemon

    stamp = "" if "JOURNAL_STREAM" in os.environ else "%(asctime)s "  # the journal has its own
    logging.basicConfig(level=logging.INFO, format=f"{stamp}%(levelname)s %(message)s")
    daemon.run(folder)


@edge.command()
@folder_option
@click.option("--json", "as_json", is_flag=True, help="For scripts.")
def status(folder: BoxFolder, as_json: bool) -> None:
    """Show the newest reading, the link and the backlog."""
    import msgspec

    from vocsense_edge import control
    from vocsense_edge.status import describe

    report = control.ask(folder, control.Status(), control.Report)
    click.echo(msgspec.json.encode(report) if as_json else describe(report))
