"""`make bench-dashboard`: every page and route of a large site, while readings arrive."""

import re
import sys
import tempfile
from pathlib import Path

import click
import numpy as np

from benchmarks.dashboard.visit import Visit, serving, visit
from support.simulated.large_site import LargeSite
from vocsense_core.times import HOUR_S

LIMIT_MS = 300


def show(seen: Visit) -> bool:
    now, by_page, by_path, sizes, untimed, rate = seen
    print(f"\n{'median ms':>9} {'kB':>7}  route")
    for path, times in by_path.items():
        brief = re.sub(r"\d{10}", lambda stamp: f"{(int(stamp[0]) - now) / HOUR_S:+.0f}h", path)
        print(f"{np.median(times):9.0f} {sizes[path] / 1000:7.0f}  {brief}")
    print(f"\n{'median ms':>9} {'95 %':>7}  page, with its requests one after another")
    slow = {page: np.percentile(times, 95) for page, times in by_page.items()}
    for page, times in by_page.items():
        print(
            f"{np.median(times):9.0f} {slow[page]:7.0f}  {page}{'  MISSED' if slow[page] > LIMIT_MS else ''}"
        )
    print(f"\nRequired: {LIMIT_MS} ms. Meanwhile the gateway stored {rate:.0f} readings a second.")
    if untimed:
        print(f"Not timed: {', '.join(untimed)}")
    return max(slow.values()) <= LIMIT_MS and rate > 0 and not untimed


@click.command()
@click.option("--boxes", type=click.IntRange(12, 2000), default=200, show_default=True)
@click.option("--days", type=click.IntRange(30, 1000), default=365, show_default=True)
@click.option("--rounds", type=click.IntRange(1, 200), default=20, show_default=True)
def main(boxes: int, days: int, rounds: int) -> None:
    print(f"Storing {days} days of {boxes} simulated boxes.", flush=True)
    large_site = LargeSite(boxes, days)
    with tempfile.TemporaryDirectory() as name:
        large_site.build(folder := Path(name) / "site")
        with serving(large_site, folder) as (_, client):
            met = show(visit(client, days, rounds))
    sys.exit(0 if met else 1)


if __name__ == "__main__":
    main()
