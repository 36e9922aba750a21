"""Prints the gateway's figures beside the peer's, and fails if a required one is missed."""

import tempfile
from pathlib import Path

import click

from benchmarks.gateway import trials
from benchmarks.gateway.recording import Recording
from support import servers

TRIALS = ("singles", "backlog", "disk", "fleet")


@click.command()
@click.option("--only", type=click.Choice(TRIALS), multiple=True, help="Run just this trial. Repeatable.")
@click.option("--scale", type=click.FloatRange(0.05, 10), default=1.0, help="Of the first three trials.")
@click.option("--boxes", type=click.IntRange(100, 100_000), default=10_000, help="In the fleet trial.")
@click.option("--seconds", type=click.IntRange(40, 7200), default=120, help="Of the fleet trial.")
def main(only: tuple[str, ...], scale: float, boxes: int, seconds: int) -> None:
    chosen, missed = only or TRIALS, []

    def judge(name: str, text: str, met: bool) -> None:
        click.echo(f"{name:<18}{text}{'' if met else '  MISSED'}")
        missed.extend([] if met else [name])

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        recording = Recording(folder / "box")
        click.echo(f"Simulated readings of 12 quantities and {recording.signals} signals.")
        if {"singles", "backlog"} & {*chosen}:
            peer, peer_bytes = trials.peer(folder / "peer", recording, round(20_000 * scale))
            judge("Peer", f"{peer:,.0f} readings/s, {peer_bytes:,.0f} bytes a reading", True)
        if "singles" in chosen:
            rate, cpu_s = trials.singles(folder / "singles", recording, 1000, round(100 * scale))
            text = f"{rate:,.0f} readings/s from 1,000 boxes, {cpu_s * 1e6:.0f} µs of processor each"
            judge(
                "Single readings",
                f"{text}: {rate / peer:.1f} times the peer (required 3, aim 6)",
                rate >= 3 * peer,
            )
        if "backlog" in chosen:
            rate, rolled = trials.backlog(folder / "backlog", recording, 20, round(96 * scale))
            text = f"{rate:,.0f} readings/s: {rate / peer:.1f} times the peer (required 10, aim 30)"
            judge("Backlog", text, rate >= 10 * peer)
            judge(
                "", f"{rolled:,.0f} readings/s until every mean is written: {rolled / peer:.1f} times", True
            )
        if "disk" in chosen:
            size, close_s = trials.disk(folder / "disk", recording, 32, 2 + max(round(8 * scale), 1))
            text = f"{size:.0f} bytes a reading with its means (required 350, aim 150)"
            judge("Disk, SQLite", f"{text}; {close_s * 1000:.1f} ms to close a box's hour", size <= 350)
            with servers.postgres() as url:
                size, close_s = trials.disk(folder / "pg", recording, 32, 2 + max(round(4 * scale), 1), url)
            judge("Disk, PostgreSQL", f"{size:.0f} bytes; {close_s * 1000:.1f} ms", size <= 350)
        if "fleet" in chosen:
            with servers.postgres() as url:
                run = trials.endurance(folder / "fleet", recording, boxes, seconds // 10, url)
            (early, late), (half, end) = run.lag_s, run.memory_mib
            text = f"lag {early:.2f} s early, {late:.2f} s late, {run.worst_lag_s:.1f} s at worst"
            judge(f"{boxes:,} boxes", f"on PostgreSQL for {seconds} s: {text}", late <= max(2 * early, 1))
            judge("", f"memory {half:.0f} MiB half way, {end:.0f} MiB at the end", end <= 1.15 * half)
            judge(
                "", f"{run.cpu_share:.0%} of a core; {run.means_left:,} boxes still to close their hour", True
            )
    if missed:
        raise SystemExit(1)


main()
