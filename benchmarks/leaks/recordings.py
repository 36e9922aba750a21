"""Real recordings through `vocsense leaks find`: metered releases of methane, and a PID's month."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from support import ivey
from support.figure import Figure
from support.pid_figures import month
from support.servers import VOCSENSE


def _find(readings, stations, quantity, *more):
    """Each leak's last estimate, and the command's CPU seconds."""
    with tempfile.NamedTemporaryFile(suffix=".csv") as output:
        words = [
            "--readings",
            readings,
            "--stations",
            stations,
            "--quantity",
            quantity,
            "-o",
            output.name,
            *more,
        ]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([*VOCSENSE, "leaks", "find", *words], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        leaks = pd.read_csv(output.name).drop_duplicates("leak", keep="last")
    return leaks, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def releases(data):
    scorer, folder = data.parent / "tools/score_leaks.py", data / "releases/metec"
    scored = subprocess.run([sys.executable, scorer, "--data", folder.parent], check=False)
    yield Figure("The scorer's exit status", scored.returncode, most=0)
    files = folder / "readings.csv.gz", folder / "stations.csv"
    _, cpu_s = _find(*files, "methane", "--equipment", folder / "equipment.csv")
    yield Figure("METEC's four days, CPU s", cpu_s, most=20)


def pid_month(data):
    log = month(data)
    times = pd.to_datetime(log.time_s, unit="s", utc=True)
    wind = ivey.read(data, "weather.csv.gz", "time").filter(regex="time|wind")
    cases = {"as logged": log.ppb, "less its learnt zero": log.corrected()[0]}
    with tempfile.TemporaryDirectory() as folder:
        readings, stations = Path(folder, "readings.csv"), Path(folder, "stations.csv")
        stations.write_text("station,latitude,longitude\nivey,40,-105\n")
        for name, ppb in cases.items():
            table = pd.DataFrame({"time": times, ivey.VOC: ppb}).merge(wind, how="outer", on="time")
            table.to_csv(readings, index=False)
            days = _find(readings, stations, "voc")[0]["start"].str[:10]
            yield Figure(f"The real PID's month, {name}: leaks", len(days), most=12)
            yield Figure(
                "  Of 23 February and 3 March", len({"2021-02-23", "2021-03-03"} & set(days)), least=2
            )
