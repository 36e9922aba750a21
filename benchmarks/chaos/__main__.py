"""Fails unless every reading that reached an outbox is stored once, and every hourly mean is right."""

import tempfile
from pathlib import Path

import click

from support.chaos.run import ChaosRun
from vocsense_core.commands import FOLDER


@click.command()
@click.option("--kills", type=click.IntRange(3, 5000), default=200, show_default=True)
@click.option("--days", type=click.FloatRange(0.1, 365), default=30, show_default=True, help="Of the outage.")
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--keep", type=FOLDER, help="A new folder to leave the cards, site and logs in.")
def main(kills: int, days: float, seed: int, keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        if keep:
            keep.mkdir()
        verdicts, killed = ChaosRun(keep or Path(scratch), seed, kills, days, click.echo).run()
    click.echo(f"kill -9: {', '.join(f'{count} of a {kind}' for kind, count in sorted(killed.items()))}")
    for when, found in zip(("After the kills", "After the restore"), verdicts, strict=True):
        click.echo(
            f"{when}: of {found.readings:,} readings in outboxes ({found.dated_late:,} dated later), "
            f"{found.lost} lost and {found.doubled} doubled; of {found.means:,} hourly means, "
            f"{len(found.wrong_means)} wrong (required 0, 0 and 0)"
        )
        for line in found.wrong_means[:10]:
            click.echo(f"  {line}")
    if not all(found.sound for found in verdicts):
        raise SystemExit(1)


main()
