"""Faults that such boxes suffer in the field, numbered as in docs/devices.md."""

import logging
import os
import struct

import numpy as np
import pytest

from tests.hardware.bench import AIR, CELL, TABLES, Bench, collect, devices, plugged_in, running, wait_for
from vocsense_core.flags import Flag
from vocsense_core.pid import Pid
from vocsense_hardware.buses import DamagedFrame, DeviceError, SerialPort
from vocsense_hardware.clock import RealClock
from vocsense_hardware.device import Context
from vocsense_hardware.devices import bme280, pms, sps30
from vocsense_hardware.instruments import Instruments
from vocsense_hardware.rig import Rig
from vocsense_hardware.signals import Collector


def test_fault_01_a_fast_stream_is_never_read_late():
    bench = Bench(TABLES["pms5003"] | {"period_s": 10}, air={"pm25": 10})
    bench.chip.stream_period_s = 0.2
    bench.run(600)
    bench.air["pm25"] = 400
    bench.run(10)
    assert bench.run(10)["pm25"].values == pytest.approx([400], rel=0.2)


def test_fault_01_a_buffer_that_filled_during_a_stall_is_discarded():
    master, slave = os.openpty()
    port = SerialPort(os.ttyname(slave), 9600, RealClock())
    os.write(master, bytes(4095))
    wait_for(lambda: port._serial.in_waiting == 4095)
    assert port.receive() == b""
    os.write(master, b"new")
    assert port.receive(RealClock.now() + 60) == b"new"
    port.close()
    os.close(master)
    os.close(slave)


def test_fault_02_a_bad_frame_is_counted_and_the_next_is_found():
    bench = Bench(TABLES["pms5003"])
    good = bench.chip.stream(bench.now)
    wrong_length = pms.framed(b"\0\x1d" + good[4:-2])
    bus, clock = bench.bus()
    driver = bench.devices[0].driver(bus, Context(clock, Collector(())))
    bench.chip.stream_at = np.inf
    for stream in (good[:20] + good, wrong_length + b"B" + good, b"BMBM" + good):
        bench.chip.send(stream, clock.now())
        clock.sleep_until(clock.now() + 1)
        assert driver.poll()
    assert driver.frames.damaged == 4


def test_fault_03_a_slow_starter_is_waited_for():
    bench = Bench(TABLES["pms5003"])
    bench.chip.hung = True
    bench.run(10)
    bench.chip.hung = False
    bench.check(bench.run(5))
    assert not bench.instruments.changes()


@pytest.mark.parametrize("name", ["pms5003", "ze25", "dgs", "sps30", "wind"])
@pytest.mark.parametrize("state", ["missing", "silent", "garbage"])
def test_fault_03_the_port_is_said_to_be_missing_silent_or_garbled(name, state):
    bench = Bench(TABLES[name])
    bench.chip.unplugged, bench.chip.hung = state == "missing", state == "silent"
    bench.chip.corrupted = lambda reply: b"raspberrypi login: "
    assert bench.run(60) == {}
    assert state in bench.failing[TABLES[name]["type"]]


def test_fault_04_a_name_that_leads_to_the_debug_connector_is_warned_of(tmp_path, caplog, mocker):
    (tmp_path / "serial0").symlink_to(tmp_path / "ttyAMA10")
    mocker.patch("serial.Serial")
    with caplog.at_level(logging.INFO):
        SerialPort(str(tmp_path / "serial0"), 9600, RealClock())
    assert f"leads to {tmp_path / 'ttyAMA10'}" in caplog.records[0].message
    assert caplog.records[1].levelname == "WARNING" and "debug connector" in caplog.records[1].message


def test_fault_05_an_sps30_that_is_already_measuring_gives_long_and_empty_replies():
    bench = Bench(TABLES["sps30"] | {"period_s": 0.5})
    bench.chip.hear(sps30.framed(0, sps30.START, 2, 1, 3), 0)
    lengths, send = [], bench.chip.send
    stray = sps30.framed(0, sps30.STATUS, 0, 5, *bytes(5))
    bench.chip.send = lambda data, start: (lengths.append(len(data)), send(stray + data, start))
    traces = bench.run(100)
    bench.check(traces)
    assert max(lengths) > 47 and lengths.count(7) > 90
    assert len(traces["pm25"].times) == pytest.approx(100, abs=1)
    assert not traces["pm25"].flags.any() and not bench.instruments.changes()


@pytest.mark.parametrize("absurd", [-3.0, 4e9, np.nan, np.inf, 9.0])
def test_fault_06_absurd_values_with_a_good_checksum_are_refused(absurd):
    data = struct.pack(">10f", 1, absurd, 3, 4, 5, 6, 7, 8, 9, 0.5)
    with pytest.raises(DamagedFrame, match="impossible"):
        sps30.decode(sps30.framed(0, 3, 0, 40, *data))
    with pytest.raises(DamagedFrame, match="length"):
        sps30.decode(sps30.framed(0, 3, 0, 40, *data[:36]))


def test_fault_07_an_adapter_that_returns_under_another_name_is_set_up_again(tmp_path):
    link = tmp_path / "by-id"
    box = devices(TABLES["sps30"] | {"port": str(link), "period_s": 0.2})
    sensor = Rig(box, air=lambda _: AIR).emulators["sps30"]
    with running(Instruments(box)) as instruments:
        with plugged_in(sensor, link):
            collect(instruments, ["pm25"])
            first_name = link.resolve()
            instruments.changes()
            squatter = os.open(first_name, os.O_RDONLY | os.O_NOCTTY)  # keeps the old name taken
        wait_for(lambda: "is missing" in instruments.failing(RealClock.now()).get("sps30", ""))
        instruments.drain()
        sensor.power_cycle(RealClock.now())
        with plugged_in(sensor, link):
            assert link.resolve() != first_name
            assert collect(instruments, ["pm25"])["pm25"].values[0] == pytest.approx(200, rel=0.2)
            wait_for(lambda: not instruments.failing(RealClock.now()))
            down, back = (text for _, _, text in instruments.changes()[-2:])
    os.close(squatter)
    assert down.startswith("is down") and back.startswith("is back after")


@pytest.mark.parametrize("table", [TABLES["wind"], TABLES["waveshare"] | {"channels": {"pid_mv": 1}}])
def test_fault_08_an_adapter_that_echoes_needs_no_setting(table):
    bench = Bench(table)
    bench.chip.echo = True
    bench.check(bench.run(10))
    assert not bench.instruments.changes()
    bench.chip._address = 99  # now the echo is all that comes back
    assert bench.run(10) == {}
    assert "is silent" in bench.failing[table["type"]]


@pytest.mark.parametrize("late_s", [0.31, 0.4, 0.55])
def test_fault_09_a_late_reply_is_not_taken_for_the_next(late_s):
    bench = Bench(TABLES["wind"] | {"speed_register": 0, "direction_register": 100})
    bench.run(4)
    answer, usual_s = bench.chip._answer, bench.chip.delay_s
    delays = iter([usual_s, late_s] * 3)

    def slow_on_direction(*request):
        bench.chip.delay_s = next(delays, usual_s)
        return answer(*request)

    bench.chip._answer = slow_on_direction
    bench.check(bench.run(20))


def test_fault_10_a_missed_acknowledgement_is_retried_and_an_absent_chip_gives_nothing():
    bench = Bench(TABLES["sht4x"], TABLES["ads1115"])
    bench.run(2)
    bench.chip.unplugged = True
    assert "temperature" not in bench.run(0.01)
    bench.chip.unplugged = False
    assert len(bench.run(1.99)["temperature"].times) == 1 and not bench.instruments.changes()
    bench.chip.unplugged = True
    traces = bench.run(10)
    assert list(traces) == ["pid_mv"] and len(traces["pid_mv"].times) == 1000
    assert bench.failing == {"sht4x": "address 0x44 does not acknowledge (errno 121)"}


def test_fault_11_no_channel_shows_anothers_voltage():
    bench = Bench({"type": "ads1115", "channels": CELL, "rate_hz": 50})
    bus, clock = bench.bus()
    bus.write(bytes.fromhex("01 62 03"))  # a careless program, converting input 2 continuously
    clock.sleep_until(clock.now() + 0.2)
    bus.write(bytes.fromhex("01 72 03"))
    clock.sleep_until(clock.now() + 0.125)
    assert int.from_bytes(bus.read_register(0, 2)) / 8 == AIR["no2_we"]  # though it asked for input 3
    bench.check(bench.run(10))


def test_fault_11_a_chip_has_one_owner():
    with pytest.raises(ValueError, match="which only one can use"):
        Instruments(devices(TABLES["ads1115"], TABLES["ads1015 shared"]))
    bench = Bench(TABLES["ads1115"])
    bench.run(2)
    bench.bus()[0].write(bytes.fromhex("01 72 83"))  # another program changes the channel
    bench.check(bench.run(5))


def test_fault_12_the_config_word_is_never_read_as_a_voltage():
    bench = Bench(TABLES["ads1115"])
    bus, _ = bench.bus()
    bus.write(bytes.fromhex("01 42 e3"))
    assert int.from_bytes(bus.read(2)) / 8000 == pytest.approx(2.1404, abs=1e-4)
    bench.check(bench.run(5))


def test_fault_12_a_config_that_does_not_take_is_a_fault():
    bench = Bench(TABLES["ads1115"])
    write = bench.chip.write
    bench.chip.write = lambda data, now: write(data[:1], now)
    assert bench.run(10) == {}
    assert "config reads 8583" in bench.failing["ads1115"]


def test_fault_13_no_command_stretches_the_clock_and_every_crc_is_checked():
    bench = Bench(TABLES["sht3x"])
    commands, write = set(), bench.chip.write
    bench.chip.write = lambda data, now: (commands.add(data), write(data, now))
    bench.run(2)
    assert commands == {b"\x24\x00"}
    for bit in range(48):
        bench.chip.corrupted = lambda reply, bit=bit: (int.from_bytes(reply) ^ 1 << bit).to_bytes(6)
        assert bench.run(40) == {}
    assert "CRC" in bench.failing["sht3x"]


def test_fault_14_a_bme280_is_not_read_before_its_first_measurement_ends():
    bench = Bench(TABLES["bme280"])
    bus, _ = bench.bus()
    early = bus.read_register(0x88, 26) + bus.read_register(0xE1, 7) + bus.read_register(0xF7, 8)
    with pytest.raises(DamagedFrame, match="nothing was measured"):
        bme280.decode(early)
    bench.chip.measurement_s = 0.03
    bench.check(bench.run(1))


def test_fault_15_calibration_is_waited_for_and_refused_when_blank():
    bench = Bench(TABLES["bme280"])
    bench.chip.loading_s = 0.02
    bench.check(bench.run(1))
    for blank in (bytes(33), b"\xff" * 33, bench.chip._TRIM_BYTES[:26] + bytes(7)):
        with pytest.raises(DeviceError, match="blank"):
            bme280.Trim(blank)


def test_fault_15_a_chip_that_stays_wrong_is_started_afresh():
    bench = Bench(TABLES["bme280"])
    bench.run(2)
    bench.chip.latched = bytes.fromhex("000010 822f80 6ae1")
    assert np.all(bench.run(5)["pressure"].flags[:3] == Flag.OUT_OF_RANGE)
    bench.run(5)
    traces = bench.run(10)
    bench.check(traces)
    assert not traces["pressure"].flags.any()


def test_fault_16_impossible_values_are_kept_and_flagged():
    bench = Bench(TABLES["bme280"], TABLES["wind"])
    bench.run(2)
    bench.chip.latched = bytes.fromhex("55ee40 822f80 fff0")
    bench.rig.emulators["modbus_wind"].registers = lambda function, now: dict.fromkeys(
        range(500, 504), 0xFFFF
    )
    traces = bench.run(2)
    assert traces["humidity"].values[0] > 200
    assert all(trace.flags[0] == Flag.OUT_OF_RANGE for trace in traces.values())


@pytest.mark.parametrize(
    ("model", "mv", "cause"),
    [
        ("minipid2-ppm", 32, "lamp is dark"),
        ("minipid2-ppm", 35, "lamp is dark"),
        ("minipid2-ppm", 27, "has stopped"),
        ("minipid2-ppm", 18, "overloaded"),
        ("minipid2-ppb", 44, "has stopped"),
        ("minipid2-hs", 25, "overloaded"),
        ("minipid2-ppb", 0, "no power"),
        ("minipid2-ppb", 48, "below its electrical zero"),
        ("pid-ah2", 44, "has stopped"),
    ],
)
def test_fault_27_a_fault_voltage_is_not_clean_air(model, mv, cause):
    pid = Pid(model=model)
    samples = Bench(TABLES["ads1115"], air={"pid_mv": mv}, pid=pid).run(10)["pid_mv"].values
    assert cause in pid.fault(samples.mean())
    for zero_mv in (pid.zero, mv):  # even if the fault had been learnt as the baseline
        assert pid.flags(samples, 20, 50, zero_mv, pid.sensitivity) == Flag.FAULT


def test_fault_28_a_damp_night_is_flagged_and_not_corrected_away():
    pid = Pid()
    for humidity, flags, reads in [(85, 0, 0), (99, Flag.NEAR_CONDENSATION, 570)]:
        air = {"temperature": 10, "humidity": humidity, "pid_dirt_mv": 20, "pid_drift": 0}
        samples = Bench(TABLES["ads1115"], air=air).run(10)["pid_mv"].values
        assert pid.flags(samples, 10, humidity, pid.zero, pid.sensitivity) == flags
        ppb = pid.equivalents(samples.mean(), pid.zero, pid.sensitivity) / pid.response(10, humidity)
        assert ppb == pytest.approx(reads, abs=25)
