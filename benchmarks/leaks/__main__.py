"""Seeds under 3000 served for development and the tests. Figures come from 3000 on."""

import sys

import click
import numpy as np

from support import leak_trials

_DRIFT_CASES = (("steady zeros", 30, False), ("PIDs", 30, True), ("PIDs", 300, True))


@click.command()
@click.option("--sites", default=20, show_default=True)
@click.option("--first-seed", default=3000, show_default=True)
def main(sites, first_seed):
    seeds, missed = range(first_seed, first_seed + sites), []

    def show(text, met=True):
        print(text + ("" if met else "   MISSED"), flush=True)
        missed.append(not met)

    print(f"All simulated: {sites} sites of 1 km with 12 boxes, seeds {seeds[0]} to {seeds[-1]}.")
    for case, regional_ppb, pids in _DRIFT_CASES:
        days, blamed = zip(*(leak_trials.drift(seed, regional_ppb, pids) for seed in seeds), strict=True)
        days = [day for day in days if day]
        show(
            f"A 30 % loss of sensitivity, {case} in {regional_ppb} ppb: found within 14 days at "
            f"{len(days)} of {sites}" + (f", median {np.median(days):.0f} days" if days else ""),
            len(days) >= 0.9 * sites,
        )
        beside, others = sum(1 in boxes for boxes in blamed), sum(len(boxes - {1}) for boxes in blamed)
        show(f"  The box beside a real source: blamed at {beside} of {sites}", not beside)
        show(f"  Other sound boxes: {others} of {10 * sites} blamed on any day")

    sys.exit(any(missed))


main()
