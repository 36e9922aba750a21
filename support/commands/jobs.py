"""A working line for every command, on the files of a workspace. What a line makes is named `new...`."""

from collections.abc import Iterator
from dataclasses import dataclass

import click

from support.simulated.large_site import ROUTINE, WATCHED
from vocsense.cli import main


def commands(group: click.Group = main, path: str = "") -> Iterator[tuple[str, click.Command]]:
    context = click.Context(group)
    for name in group.list_commands(context):
        command = group.get_command(context, name)
        if isinstance(command, click.Group):
            yield from commands(command, f"{path}{name} ")
        elif command:
            yield path + name, command


COMMANDS = dict(commands())


@dataclass(frozen=True)
class Job:
    line: str
    detail: str = ""  # tells apart the lines of one command
    before: str = ""  # a line that must have run
    ready: str = ""  # a daemon is timed until it says this
    grows: bool = True  # with the size of the workspace
    limit_s: float | None = None

    @property
    def command(self) -> str:
        return next((name for name in COMMANDS if f"{self.line} ".startswith(f"{name} ")), self.line)

    @property
    def name(self) -> str:
        return f"{self.command} {self.detail}".strip()

    @property
    def needs_daemon(self) -> bool:
        return "--folder box" in self.line and not self.ready


def _on_box(words: str, **more: object) -> Job:
    return Job(f"edge {words} --folder box", grows=False, **more)  # type: ignore[arg-type]


_VALVE = "echo pid_mv = $((65 + ${{VOCSENSE_PPB:-0}} * 3 / 100)) > box/air.toml"
_GAS = f"--yes --technician T --cylinder C1 --expiry 2099-01-01 --gas-command '{_VALVE}'"
_PERIOD = "--from {first} --to {now}"
_COLOCATION = "--sensor sensor.csv --reference reference.csv --target no2"
_NETWORK = "--readings readings.csv --stations stations.csv"
_LEAKS = "leaks find --readings minutes.csv --stations boxes.csv --quantity voc"
_TRAIN = f"forecaster train {_NETWORK} --quantity pm25 -o new.onnx"

JOBS = [
    Job("--help", grows=False, limit_s=0.3),
    Job("gateway --help", grows=False, limit_s=0.3),
    Job("edge init enrolment.json --folder new", grows=False),
    Job("edge decode sht4x 6666938000a2", grows=False),
    _on_box("run", ready="is measuring"),
    _on_box("status", limit_s=0.3),
    _on_box("doctor"),
    _on_box(f"zero {_GAS}"),
    _on_box(f"span --ppb 1000 {_GAS}"),
    _on_box(f"check --ppb 1000 {_GAS}"),
    _on_box(f"multipoint --ppb 0,500,1000 {_GAS}"),
    _on_box(f"capture new --ppb 500 --windows 1 {_GAS}"),
    _on_box("install voc.onnx"),
    _on_box("rollback", before="edge install voc.onnx --folder box"),
    _on_box("maintenance --technician T"),
    _on_box("replace voc lamp --technician T"),
    Job("gateway init new --host 127.0.0.1", grows=False),
    Job("gateway enroll secure b2 --latitude 52 --longitude 4 -o new.json", grows=False),
    Job("gateway renew secure --all", grows=False),
    Job("gateway revoke secure b3", before="gateway enroll secure b3 --alarms -o new.json", grows=False),
    Job("gateway run site --http-port 0 --mqtt-port 0", ready="Dashboard at"),
    Job("gateway backup site -o new.tar.gz"),
    Job("gateway restore new backup.tar.gz"),
    Job(f"gateway import new {_NETWORK}", before="gateway init new"),
    Job("gateway export site -o new.csv"),
    Job("gateway export site --hourly -o new.csv --stations new-stations.csv", "--hourly"),
    Job("gateway export site --minutes -o new.csv.gz", "--minutes"),
    Job(f"gateway export site --raw --box {WATCHED} -o new.csv", "--raw"),
    Job(f"gateway report site {_PERIOD} -o new.html --leaks new.csv"),
    Job(f"gateway certificate site {WATCHED} {ROUTINE} -o new.html"),
    Job("gateway complaint site --latitude 51.92 --longitude 4.33 --at {now} -o new.html"),
    Job(f"gateway coverage site --hours 1 --box {WATCHED} -o new.html"),
    Job("gateway audit site -o new.csv"),
    Job("gateway set-aside site"),
    Job(f"gateway recalibrate site {WATCHED} voc.onnx {_PERIOD}"),
    Job(f"gateway recalibrate site {WATCHED} --zero {_PERIOD}", "--zero"),
    Job(f"gateway flag site {WATCHED} {_PERIOD} --suspect --reason Benchmark"),
    Job(f"gateway move site {WATCHED} --latitude 51.92 --longitude 4.33 --since {{first}}"),
    Job(f"gateway follow site {WATCHED} voc.onnx --reference box-001"),
    Job("gateway push site voc.onnx --all"),
    Job("gateway rollback site voc --all"),
    Job("gateway deploy site forecaster.onnx"),
    Job("gateway test-alarm site --route mqtt", grows=False),
    Job("gateway user add secure u1", grows=False),
    Job("gateway user list secure", grows=False),
    Job("gateway user password secure u2", before="gateway user add secure u2", grows=False),
    Job("gateway user role secure u3 operator", before="gateway user add secure u3", grows=False),
    Job("gateway user remove secure u4", before="gateway user add secure u4", grows=False),
    Job("gateway token add secure t1", grows=False),
    Job("gateway token list secure", grows=False),
    Job("gateway token remove secure t2", before="gateway token add secure t2", grows=False),
    Job(f"calibrator train {_COLOCATION} -o new.onnx --report new.html"),
    Job("calibrator train --windows windows -o new.onnx", "--windows"),
    Job(
        "calibrator train --sensor sensor.csv --reference sensor.csv --reference-model no2.onnx --target no2 "
        "-o new.onnx",
        "--reference-model",
        grows=False,
    ),
    Job("calibrator apply no2.onnx sensor.csv -o new.csv"),
    Job("calibrator apply no2.onnx sensor.csv --reference reference.csv -o new.csv", "--reference"),
    Job(
        "calibrator apply no2.onnx sensor.csv --reference sensor.csv --reference-model no2.onnx -o new.csv",
        "--reference-model",
        grows=False,
    ),
    Job("calibrator zero voc.csv -o new.csv"),
    Job("calibrator show no2.onnx", grows=False),
    Job("calibrator units no2.onnx --defaults -o new.onnx", grows=False),
    # Each band of horizons takes the same effort, so one stands for all four.
    Job(f"{_TRAIN} --horizons 2-4", "--horizons 2-4"),
    Job(f"{_TRAIN} --quick", "--quick"),
    Job(f"{_TRAIN} --quick --weather weather.csv --report new.html", "--quick --report", grows=False),
    Job(f"forecaster backtest pm25.onnx {_NETWORK} --from {{later}} -o new.csv"),
    Job(
        f"forecaster backtest pm25.onnx {_NETWORK} --from {{later}} --weather weather.csv -o new.csv "
        "--report new.html",
        "--report",
        grows=False,
    ),
    Job("forecaster show pm25.onnx", grows=False),
    Job(f"{_LEAKS} --equipment equipment.csv -o new.csv"),
    Job(f"{_LEAKS} --outlines plant.geojson -o new.csv --report new.html", "--report", grows=False),
    Job("outlook inventory panel.csv --area gdp --area-unit km2 -o new.csv"),
    Job(
        "outlook forecast panel.csv --target voc --drivers gdp,people --until 2030 "
        "--scenarios scenarios.toml --map regions.geojson -o new"
    ),
    Job("demo --headless --hours 0.1 --http-port 0 --site new", grows=False),
    Job("demo --headless --hours 0.1 --http-port 0 --replay pid.csv", "--replay", grows=False),
]
