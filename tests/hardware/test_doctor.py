"""`vocsense edge doctor`, on sound boxes and on boxes with one thing wrong."""

import os
import shutil
import socket
from collections import namedtuple
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from support import servers
from support.boxes import line_model
from tests.hardware.bench import AIR, TABLES, devices, plugged_in
from vocsense_core.enrolment import Enrolment
from vocsense_core.models import model_id
from vocsense_core.pid import Pid
from vocsense_edge.config import BoxConfig, Uplink
from vocsense_edge.doctor import computer, link, wiring
from vocsense_edge.folder import BoxFolder
from vocsense_edge.provisioning import provision_box
from vocsense_edge.state import Sensor, State
from vocsense_gateway.fleet.authority import Authority, key_pem, new_key, pem
from vocsense_gateway.fleet.mosquitto import CONFIG_FILE, secure_site
from vocsense_hardware.rig import Rig

REAL = BoxConfig(box="b1", device=devices(TABLES["sht4x"]))
SMALL = """
box = "b1"
simulated = true
period_s = 1
window_s = 1
[uplink]
port = {port}
[pid]
[[device]]
type = "ads1115"
channels = {{ pid_mv = 0 }}
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "box").mkdir()
    return BoxFolder(tmp_path / "box")


@pytest.fixture
def doctor(vocsense, folder):
    def run(status):
        return " ".join(vocsense("edge", "doctor", "--folder", folder.path, status=status).output.split())

    return run


@pytest.fixture
def deaf_port():
    """Held, so that nothing else can listen on it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


def troubles(findings):
    return [finding for finding in findings if finding.verdict != "ok"]


def enrol(folder, site, port, days=365):
    authority, key = Authority.of(site), new_key()
    issued = authority.issue("b1", key.public_key(), datetime.now(UTC) + timedelta(days=days))
    keys = {"authority": pem(authority.certificate), "certificate": pem(issued), "key": key_pem(key)}
    provision_box(folder, Enrolment(box="b1", host="127.0.0.1", port=port, **keys), simulated=True)


def test_an_enrolled_box_passes_and_is_left_as_it_was(folder, doctor, tmp_path, program):
    site, port = tmp_path / "site", servers.free_port()
    site.mkdir()
    secure_site(site, ["127.0.0.1"], port)
    enrol(folder, site, port)
    before = {path: path.read_bytes() for path in folder.path.iterdir()}
    with servers.Daemon([program("mosquitto"), "-c", site / CONFIG_FILE], tmp_path / "log", port):
        output = doctor(0)
    for line in ("ok pid_adc pid_mv 6", "ok pms5003 pm1", "ok certificate it expires", "accepts this box"):
        assert line in output
    assert "vocsense edge zero voc" in output
    assert {path: path.read_bytes() for path in folder.path.iterdir()} == before


def test_certificates_and_keys(folder, tmp_path):
    config = msgspec.structs.replace(REAL, uplink=Uplink(tls=True))
    assert "cannot be read" in link.check_certificate(folder, config, None).text
    for name in ("site", "other"):
        (tmp_path / name).mkdir()
        secure_site(tmp_path / name, ["127.0.0.1"], 8883)
    enrol(folder, tmp_path / "site", 8883, days=100)
    now = datetime.now(UTC).timestamp()
    verdicts = [link.check_certificate(folder, config, now + days * 86_400).verdict for days in (0, 80, 101)]
    assert verdicts == ["ok", "warn", "FAIL"]
    folder.authority.write_text(pem(Authority.of(tmp_path / "other").certificate))
    assert "did not sign" in link.check_certificate(folder, config, now).text
    folder.key.chmod(0o644)
    [finding] = troubles(computer.check_folder(folder, config))
    assert "chmod 600" in finding.remedy


def test_no_box_and_a_misspelt_key(folder, doctor, deaf_port):
    assert "vocsense edge init" in doctor(1)
    folder.config.write_text(SMALL.format(port=deaf_port).replace("channels", "chanels"))
    assert "unknown key `chanels`" in doctor(1)


def test_a_pid_fault_a_lost_model_and_no_broker_are_all_found_at_once(folder, doctor, deaf_port):
    folder.config.write_text(SMALL.format(port=deaf_port))
    folder.air.write_text("pid_mv = 25")
    folder.state.write_bytes(msgspec.json.encode(State(sensors={"voc": Sensor(model="0123456789ab")})))
    output = doctor(1)
    for line in ("oscillator is overloaded", "Connection refused", "edge rollback voc", "3 checks failed"):
        assert line in output
    folder.state.write_text("{")
    assert "state.json is damaged" in doctor(1) and folder.state.exists()


def test_a_model_is_loaded_and_held_against_the_box(folder, doctor, mosquitto):
    folder.config.write_text(SMALL.format(port=mosquitto.port))
    folder.models.mkdir()
    for model, status, words in [(line_model(), 0, "fits this box"), (line_model(source="no2"), 1, "no2")]:
        folder.model(model_id(model)).write_bytes(model)
        folder.state.write_bytes(msgspec.json.encode(State(sensors={"voc": Sensor(model=model_id(model))})))
        assert words in doctor(status)


def test_a_running_daemon_is_asked_and_its_devices_left_alone(folder, doctor, mosquitto, tmp_path, mocker):
    folder.config.write_text(SMALL.format(port=mosquitto.port))
    tried = mocker.patch.object(wiring, "try_devices")
    with servers.Daemon([*servers.VOCSENSE, "edge", "run", "--folder", folder.path], tmp_path / "log"):
        servers.wait_until(folder.socket.exists, "the daemon")
        mosquitto.kill()
        output = doctor(1)
    assert "ok daemon" in output and "ok ads1115" in output and "FAIL broker" in output
    assert not tried.called


def test_real_ports_are_tried_with_their_drivers(tmp_path):
    box = devices(
        TABLES["sps30"] | {"port": str(tmp_path / "a")}, TABLES["wind"] | {"port": str(tmp_path / "b")}
    )
    rig = Rig(box, air=lambda _: AIR)
    rig.emulators["modbus_wind"].hung = True
    with (
        plugged_in(rig.emulators["sps30"], tmp_path / "a"),
        plugged_in(rig.emulators["modbus_wind"], tmp_path / "b"),
    ):
        particles, wind = wiring.try_devices(box, None, None)
    assert particles.verdict == "ok" and "pm25" in particles.text
    assert wind.verdict == "FAIL" and "is silent" in wind.text


def test_an_absent_chip_and_a_saturated_one():
    box = devices(TABLES["sht4x"], TABLES["ads1115"])
    rig = Rig(box, air=lambda _: {"pid_mv": 5000})
    rig.emulators["sht4x"].unplugged = True
    absent, saturated = wiring.try_devices(box, rig, Pid())
    assert "`i2cdetect -y 1` shows 44" in absent.remedy
    assert saturated.verdict == "warn" and "saturated" in saturated.text


@pytest.fixture
def pi(tmp_path):
    """The files of a Pi with sound buses."""
    for name in ("dev/serial/by-id", "proc", "run/systemd/units"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("i2c-1", "ttyAMA0", "ttyAMA10", "ttyUSB0"):
        (tmp_path / "dev" / name).touch()
    (tmp_path / "dev/serial0").symlink_to("ttyAMA0")
    (tmp_path / "dev/serial/by-id/usb-FTDI").symlink_to("../../ttyUSB0")
    (tmp_path / "proc/cmdline").write_text("console=tty1 rootwait\n")
    return tmp_path


def on_port(pi, port):
    return troubles(wiring.check_bus(*devices(TABLES["pms5003"] | {"port": port}), pi))


def test_a_missing_bus_and_one_that_may_not_be_opened(pi, mocker):
    assert troubles(wiring.check_bus(REAL.device[0], pi)) == on_port(pi, "/dev/serial0") == []
    assert "enable_uart=1" in on_port(pi, "/dev/serial1")[0].remedy
    assert "/dev/serial/by-id/usb-FTDI" in on_port(pi, "/dev/serial/by-id/usb-other")[0].remedy
    mocker.patch("os.access", return_value=False)
    mocker.patch("grp.getgrgid").return_value.gr_name = "dialout"
    assert "usermod -aG dialout vocsense" in on_port(pi, "/dev/serial0")[0].remedy
    (pi / "dev/i2c-1").unlink()
    assert "do_i2c 0" in troubles(wiring.check_bus(REAL.device[0], pi))[0].remedy


@pytest.mark.parametrize("console", ["serial0,115200", "ttyAMA0,115200"])
def test_a_console_on_the_sensors_port(pi, console):
    (pi / "run/systemd/units/invocation:serial-getty@ttyAMA0.service").symlink_to("0123")
    assert "mask --now serial-getty@ttyAMA0" in on_port(pi, "/dev/serial0")[0].remedy
    (pi / "proc/cmdline").write_text(f"console={console} console=tty1\n")
    assert "do_serial_cons 1" in on_port(pi, "/dev/serial0")[0].remedy
    assert on_port(pi, "/dev/serial/by-id/usb-FTDI") == []


def test_fault_04_and_fault_07_names_that_lead_astray(pi):
    assert on_port(pi, "/dev/ttyUSB0")[0].remedy == 'Set port = "/dev/serial/by-id/usb-FTDI".'
    (pi / "dev/serial0").unlink()
    (pi / "dev/serial0").symlink_to("ttyAMA10")
    assert "debug connector" in on_port(pi, "/dev/serial0")[0].text


def test_the_disk(folder, tmp_path, mocker):
    mounts = tmp_path / "mounts"
    mounts.write_text(f"overlay / overlay rw 0 0\n/dev/mmcblk0p3 {tmp_path} ext4 rw 0 0\n")
    for free_mb, verdicts in [(5000, []), (500, ["warn"]), (10, ["FAIL"])]:
        mocker.patch.object(shutil, "disk_usage", return_value=namedtuple("Usage", "free")(free_mb * 1e6))
        assert [found.verdict for found in troubles(computer.check_disk(folder, REAL, mounts))] == verdicts
    mounts.write_text("overlay / overlay rw 0 0\n")
    assert "a reboot may lose" in list(computer.check_disk(folder, REAL, mounts))[-1].text


def test_the_clock():
    assert computer.check_clock(REAL, True).verdict == "ok"
    assert "set-ntp true" in computer.check_clock(REAL, False).remedy
    assert computer.check_clock(msgspec.structs.replace(REAL, trust_clock=True), False).verdict == "ok"


def test_another_user_is_told_how_to_check_as_the_daemon(folder, mocker):
    mocker.patch("os.geteuid", return_value=os.geteuid() + 1)
    assert "sudo -u" in troubles(computer.check_folder(folder, REAL))[0].remedy


def test_fault_20_a_runtime_that_dies_at_import_does_not_take_the_doctor_with_it(tmp_path, monkeypatch):
    crash = (
        "import resource, signal; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); signal.raise_signal(4)"
    )
    (tmp_path / "onnxruntime.py").write_text(crash)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    finding = computer.check_runtime()
    assert finding.verdict == "FAIL" and "Illegal instruction" in finding.text
