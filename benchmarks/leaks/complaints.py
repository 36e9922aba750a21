"""How often "Was it us?" blames or clears a simulated site wrongly."""

import sys
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from support.figure import Figure
from support.simulated import plumes, smells
from vocsense_analysis.leaks.complaint import Verdict, answer
from vocsense_analysis.leaks.rises import rises

SEEDS = range(3100, 3172)
_TURNS = (0, 15)
_MOST_WRONG = 5.0  # %


def figures(data: Path, seeds=SEEDS, winds=("metec", "spod")):
    for name in winds:
        recorded = plumes.recorded_wind(data, name)
        verdicts = defaultdict(list)
        for seed in seeds:
            site, drawn = smells.site(seed, recorded)
            for turn in _TURNS:
                vanes = (site.directions + (turn if seed % 2 else -turn)) % 360
                found = rises(replace(site, directions=vanes).rows)
                for smell in drawn:
                    verdicts[turn, smell.ours].append(answer(site.layout, found, smell.complaint).verdict)
        for turn in _TURNS:
            ours, others = (np.array(verdicts[turn, key]) for key in (True, False))
            label = f"Complaints, {name}'s wind, {turn}° off:"
            shares = [
                (f"blamed wrongly, % of {len(others)}", others == Verdict.OURS, _MOST_WRONG),
                (f"cleared wrongly, % of {len(ours)}", ours == Verdict.OUTSIDE, _MOST_WRONG),
                ("ours, and cannot tell, %", ours == Verdict.UNKNOWN, np.inf),
                ("not ours, and cannot tell, %", others == Verdict.UNKNOWN, np.inf),
            ]
            for text, cases, most in shares:
                yield Figure(f"{label} {text}", round(100 * cases.mean(), 1), most=most)


if __name__ == "__main__":
    for figure in figures(Path(sys.argv[1])):
        print(figure, flush=True)
