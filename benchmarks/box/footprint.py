"""The real daemon on real time. Its emulators run in the same process, and are counted."""

import json
import os
import time
from pathlib import Path

from benchmarks.box.fitting import vocsense
from benchmarks.box.week import proc_number
from support import servers


def _cpu_s(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def measure(folder: Path, models: list[Path], seconds: float) -> tuple[float, float, float]:
    """Peak resident MiB, per cent of one core, and the seconds that `edge status` takes."""
    with servers.Daemon([*servers.VOCSENSE, "edge", "run", "--folder", folder], folder / "log") as daemon:
        servers.wait_until((folder / "control.sock").exists, "the daemon")
        for model in models:
            vocsense("edge", "install", model, "--force", "--folder", folder, folder=folder)
        pid = daemon.process.pid
        before = _cpu_s(pid)
        time.sleep(seconds)
        percent = 100 * (_cpu_s(pid) - before) / seconds
        timings = []
        for _ in range(5):
            began = time.perf_counter()
            report = json.loads(vocsense("edge", "status", "--json", "--folder", folder, folder=folder))
            timings.append(time.perf_counter() - began)
        assert not report["link"] and all(value["value"] is not None for value in report["values"]), report
        return proc_number(f"/proc/{pid}/status", "VmHWM") / 1024, percent, min(timings)
