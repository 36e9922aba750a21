"""Boxes that drift from their neighbours, on simulated sites. Development used lower seeds."""

import sys

import numpy as np

from support import leak_trials
from support.figure import Figure

_CASES = (("steady zeros", 30, False), ("PIDs", 30, True), ("PIDs", 300, True))


def figures(seeds):
    for case, regional_ppb, pids in _CASES:
        days, blamed = zip(*(leak_trials.drift(seed, regional_ppb, pids) for seed in seeds), strict=True)
        days = [day for day in days if day]
        title = f"A 30 % loss, {case} in {regional_ppb} ppb: found in 14 days, of {len(seeds)}"
        yield Figure(title, len(days), least=0.9 * len(seeds))
        yield Figure("  Median days", np.median(days or [np.inf]))
        yield Figure("  The box beside a real source is blamed", sum(1 in boxes for boxes in blamed), most=0)
        yield Figure(
            f"  Other sound boxes blamed, of {10 * len(seeds)}", sum(len(boxes - {1}) for boxes in blamed)
        )


if __name__ == "__main__":
    measured = list(figures(range(3000, 3020)))
    print(*measured, sep="\n")
    sys.exit(not all(figure.met for figure in measured))
