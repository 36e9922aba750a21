"""`vocsense demo`."""

import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from vocsense_analysis.table_options import TableOptions, table_options
from vocsense_core.commands import FOLDER, Command, note
from vocsense_core.errors import VocsenseError


@click.command(cls=Command, extra="gateway,training")
@click.option(
    "--replay",
    type=click.Path(exists=True, path_type=Path),
    metavar="DIR",
    help="Play recordings: one table, or a folder with readings.csv, stations.csv and perhaps "
    "equipment.csv, or with sensor.csv and reference.csv.",
)
@click.option("--headless", is_flag=True, help="No dashboard: run flat out, and exit when all is stored.")
@click.option(
    "--hours",
    type=click.FloatRange(0, 24 * 366, min_open=True),
    help="Hours that the boxes run.  [default: for ever; 1 if headless; a recording's last 24]",
)
@click.option("--site", "folder", type=FOLDER, help="Keep the site in this new folder.")
@click.option("--speed", type=click.FloatRange(1, 3600), help="Of the clock.  [default: 1; 60 for a replay]")
@click.option(
    "--http-port", type=click.IntRange(0, 65535), default=8000, show_default=True, help="0 for any free one."
)
@table_options
def demo(
    replay: Path | None,
    headless: bool,
    hours: float | None,
    folder: Path | None,
    speed: float | None,
    http_port: int,
    table: TableOptions,
) -> None:
    """Run simulated boxes, a broker, a gateway and its dashboard on this machine."""
    if folder and folder.exists() and any(folder.iterdir()):
        raise VocsenseError(f"{folder} is not empty: simulated readings go only into a new site.")
    note("Preparing the demo. Every box in it is simulated.")
    from vocsense.demo.stage import perform

    if replay:
        from vocsense.demo.replay import replay_scene

        scene = replay_scene(replay, hours or 24, table)
    else:
        from vocsense.demo.simulated import simulated_scene

        scene = simulated_scene(time.time(), hours or (1 if headless else None))
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vocsense-demo-")))
        perform(scene, folder, None if headless else http_port, speed or (60 if replay else 1))
