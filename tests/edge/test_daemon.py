"""The real daemon on real time, with commands in processes of their own."""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.metadata import requires

import pytest

from support import servers
from support.boxes import box, line_model, run
from support.receiver import BrokerReceiver
from vocsense_core.capture import read_capture
from vocsense_core.errors import VocsenseError
from vocsense_core.flags import Flag
from vocsense_core.records import Reading, Routine
from vocsense_edge import control
from vocsense_edge.folder import BoxFolder

CONFIG = """
box = "b1"
simulated = true
period_s = 1
window_s = 4
uplink = {{ port = {port} }}
routines = {{ stable_s = 4, clear_s = 1 }}
pid = {{ zero_mv = 65, mv_per_ppm = 30 }}
device = [{{ type = "ads1115", channels = {{ pid_mv = 0 }}, rate_hz = 20 }}]
"""
LABELS = ["--technician", "Zoë [bold]", "--cylinder", "C1", "--expiry", "2099-01-01"]


class Field:
    def __init__(self, tmp_path, broker):
        self.folder = BoxFolder(tmp_path / ("long" * 30))  # more than a socket's address holds
        self.folder.path.mkdir()
        self.folder.config.write_text(CONFIG.format(port=broker.port))
        self.gas(65.3)
        self.receiver = BrokerReceiver(broker.port)
        self.supervisor = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.supervisor.bind("")
        self.supervisor.settimeout(120)
        address = "@" + self.supervisor.getsockname()[1:].decode()
        self.env = os.environ | {"VOCSENSE_BOX": str(self.folder.path), "TERM": "xterm", "COLUMNS": "120"}
        systemd = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "2000000"}
        self.daemon = servers.Daemon(
            [*servers.VOCSENSE, "edge", "run"], tmp_path / "box.log", env=self.env | systemd
        )

    def start(self):
        self.daemon.start()
        self.until(lambda: self.report() and self.report().reading_age_s is not None)

    def gas(self, mv):
        self.folder.air.write_text(f"pid_mv = {mv}")

    def report(self):
        with suppress(VocsenseError):
            return control.ask(self.folder, control.Status(), control.Report)

    def until(self, condition):
        return servers.wait_until(lambda: self.receiver.pump() and condition(), "the box")

    def command(self, *words, status=0):
        done = subprocess.run(
            [*servers.VOCSENSE, "edge", *map(str, words)], env=self.env, capture_output=True, text=True
        )
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        self.stderr = done.stderr
        return done.stdout if not status else done.stdout + done.stderr


def heed_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a test run in the background inherits "ignore"


class Terminal:
    def __init__(self, field, *words):
        self.ours, theirs = os.openpty()
        command = [*servers.VOCSENSE, "edge", *words]
        self.process = subprocess.Popen(
            command, env=field.env, stdin=theirs, stdout=theirs, stderr=theirs, preexec_fn=heed_ctrl_c
        )
        os.close(theirs)
        self.screen = b""

    def expect(self, words, answer=None):
        def seen():
            with suppress(OSError):
                while select.select([self.ours], [], [], 0)[0]:
                    self.screen += os.read(self.ours, 4096)
            return words.encode() in self.screen

        servers.wait_until(seen, words)
        if answer is not None:
            os.write(self.ours, f"{answer}\n".encode())


@pytest.fixture
def field(tmp_path, mosquitto):
    field = Field(tmp_path, mosquitto)
    field.start()
    yield field
    field.daemon.stop()
    assert "Traceback" not in field.daemon.log.read_text()


def test_the_daemon_delivers_through_kills_and_stops_cleanly(field, mosquitto):
    field.until(lambda: field.receiver.of(Reading))
    field.until(lambda: not field.report().link)
    field.until(lambda: re.search(r"voc +[\d.]+ ± \d\d\.\d +ppb", field.command("status")))
    assert "already running" in field.command("run", status=1)
    mosquitto.kill()
    field.until(lambda: field.report().health.backlog_hours >= 3 / 3600)
    field.daemon.kill()
    mosquitto.start()
    field.start()
    field.until(lambda: len({stream for stream, _ in field.receiver.stored}) == 2)
    field.until(lambda: field.report().health.backlog_hours == 0)
    for stream in {stream for stream, _ in field.receiver.stored}:
        numbers = sorted(number for its, number in field.receiver.stored if its == stream)
        assert numbers == list(range(len(numbers)))
    times = [reading.time_ms for reading in field.receiver.of(Reading)]
    assert len(times) == len(set(times)) >= 5
    assert field.daemon.stop() == 0 and not field.folder.socket.exists()


def test_fault_19_the_watchdog_is_fed_only_while_readings_are_made(field, tmp_path):
    assert [field.supervisor.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
    running = run(box(tmp_path / "stalled"), 20)
    assert running.advancing()
    running.clock.now += 60
    assert not running.advancing()


def test_fault_20_a_box_without_a_model_never_imports_onnxruntime_and_the_bad_build_is_excluded():
    script = "import sys, vocsense_edge.daemon; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "numpy" in modules and not {"onnxruntime", "scipy", "pandas"} & set(modules)
    assert any(re.match(r"onnxruntime.*!=1\.21\.0", wanted) for wanted in requires("vocsense"))


def test_a_guided_span_at_a_terminal_and_two_that_are_cut_short(field):
    for number, words in ((signal.SIGINT, "calibration is as it was"), (signal.SIGKILL, "")):
        terminal = Terminal(field, "span", "--ppb", "1000", *LABELS)
        terminal.expect("press Enter", "")
        terminal.expect("settling")
        terminal.process.send_signal(number)
        terminal.expect(words)
        assert terminal.process.wait() != 0
        field.until(
            lambda: not field.report().activity and "calibrating" not in field.report().values[0].flags
        )
    terminal = Terminal(field, "span")
    for words, answer in (
        ("in ppb", "1 ppm"),
        ("not a plain number", 1000),
        ("name", "Zoë"),
        ("number", "C1"),
    ):
        terminal.expect(words, answer)
    terminal.expect("expiry", "2099-01-01")
    terminal.expect("press Enter")
    field.gas(92)
    terminal.expect("press Enter", "")
    terminal.expect("Span of voc: PASSED")
    assert terminal.process.wait() == 0
    field.until(lambda: len(field.receiver.of(Routine)) == 3)
    *cut_short, passed = sorted(field.receiver.of(Routine), key=lambda routine: routine.start_ms)
    assert [routine.outcome for routine in cut_short] == ["aborted"] * 2
    assert (passed.technician, passed.sensitivity_mv_per_ppb) == ("Zoë", pytest.approx(0.027))
    _, values, flags = field.receiver.series("voc")
    assert all(flag & Flag.CALIBRATING for value, flag in zip(values, flags, strict=True) if value > 20)


def test_scripts_drive_the_routines_without_prompts(field, tmp_path):
    assert "give --technician" in field.command("zero", "--yes", status=2)
    assert "without a comma" in field.command("multipoint", "--ppb", "0,500,1,000", status=2)
    valve = f'echo "pid_mv = $((65 + ${{VOCSENSE_PPB:-0}} * 3 / 100))" > {field.folder.air}'
    scripted = ["--yes", "--gas-command", valve, *LABELS]
    record = json.loads(field.command("check", "--ppb", 1000, "--json", *scripted))
    assert (record["outcome"], record["points"][0]["as_found"]) == ("passed", pytest.approx(1000))
    assert field.stderr == "Waiting for 1000 ppb isobutylene to settle.\n"
    assert field.folder.air.read_text() == "pid_mv = 65\n"
    capture = ["capture", tmp_path / "capture", "--ppb", 500, "--windows", 1, *scripted]
    assert "DONE" in field.command(*capture) and "already has all" in field.command(*capture)
    assert [window.samples.mean() for window in read_capture(tmp_path / "capture")[1]] == pytest.approx([500])

    (tmp_path / "m.onnx").write_bytes(line_model(0, 77))
    assert "voc now comes from model" in field.command("install", tmp_path / "m.onnx")
    field.until(lambda: field.report().values[0].value == 77)
    assert "physical value" in field.command("rollback")
    assert "has no earlier model" in field.command("rollback", status=1)
    field.command("maintenance", "--technician", "T")
    assert "new sensor is recorded" in field.command(
        "replace", "voc", "sensor", "--serial", "P2", "--technician", "T"
    )
    assert "maintenance for 60 min more; voc needs a zero, then a span" in field.command("status")
