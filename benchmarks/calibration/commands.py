"""The commands as a user runs them, start-up and files included."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from support.figure import Figure
from support.simulated.colocation import colocation
from vocsense_analysis.tables import write_table


def figures() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        year, fast = colocation(365), colocation(30, step_s=10)[0]
        for file, table in {"S.csv": year[0], "R.csv": year[1], "fast.csv": fast}.items():
            write_table(table.frame, folder / file)

        def seconds(words: str) -> float:
            start = time.perf_counter()
            command = [sys.executable, "-m", "vocsense", "calibrator", *words.split()]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            return time.perf_counter() - start

        train = "train --sensor S.csv --reference R.csv --target no2"
        yield Figure("train auto, a year of hours and 10 inputs, s", seconds(f"{train} -o M.onnx"), most=30)
        yield Figure("The same with its report, s", seconds(f"{train} -o M.onnx --report M.html"), most=30)
        yield Figure("train sra-svr on the same, s", seconds(f"{train} --method sra-svr -o P.onnx"))
        yield Figure("apply to the year, s", seconds("apply M.onnx S.csv -o O.csv"))
        yield Figure("The same, following drift, s", seconds("apply M.onnx S.csv --reference R.csv -o O.csv"))
        yield Figure("apply to 259,200 rows 10 s apart, s", seconds("apply M.onnx fast.csv -o O.csv"))
