import os
import sys
from itertools import chain
from pathlib import Path

from benchmarks.calibration import commands, pid_ladder
from support import colocation_figures


def main() -> int:
    parts = [pid_ladder.figures(), commands.figures()]
    if data := os.environ.get("VOCSENSE_DATA"):
        parts += [colocation_figures.nanjing(Path(data)), colocation_figures.hourly_on_minutes(Path(data))]
    figures = list(chain(*parts))
    print("", *figures, sep="\n")
    if not data:
        print("Left out, because VOCSENSE_DATA names no folder: the figures on Nanjing's and Delhi's data.")
    return int(not all(figure.met for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
