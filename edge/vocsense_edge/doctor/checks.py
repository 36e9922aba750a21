"""Runs all the checks, in the order in which a technician would fix their faults."""

import time
from collections.abc import Iterator

import msgspec

from vocsense_core.errors import VocsenseError
from vocsense_edge import control
from vocsense_edge.clock import SystemClock
from vocsense_edge.config import BoxConfig, load_config
from vocsense_edge.doctor import computer, link, wiring
from vocsense_edge.doctor.findings import Finding
from vocsense_edge.folder import BoxFolder
from vocsense_edge.measuring.meter import Meter
from vocsense_edge.model_store import stored_model
from vocsense_edge.state import read_state
from vocsense_hardware.registry import check_devices
from vocsense_hardware.rig import Rig


def run_checks(folder: BoxFolder) -> Iterator[Finding]:
    try:
        config = load_config(folder)
    except PermissionError:
        remedy = f"Use `sudo -u vocsense`; if that fails too, run `sudo chown -R vocsense: {folder.path}`."
        yield Finding("FAIL", "permissions", f"this user may not read {folder.config}", remedy)
        return
    except VocsenseError as error:
        yield Finding("FAIL", "config", str(error).rstrip("."), "docs/box-config.md describes every key.")
        return
    yield Finding("ok", "config", f"box {config.box}{', simulated' * config.simulated}")
    yield from computer.check_folder(folder, config)
    yield from computer.check_disk(folder, config)

    synchronised = SystemClock().trusted()
    yield computer.check_clock(config, synchronised)

    try:
        report = control.ask(folder, control.Status(), control.Report)
        yield Finding("ok", "daemon", "it is running")
    except VocsenseError as error:
        report = None
        if not isinstance(error.__cause__, FileNotFoundError | ConnectionRefusedError):
            # The daemon may be running, so the devices must not be opened a second time.
            yield Finding("FAIL", "daemon", str(error).rstrip("."), "See `journalctl -u vocsense-edge`.")
            return
        remedy = "Once the rest is well, run `sudo systemctl enable --now vocsense-edge`."
        yield Finding("warn", "daemon", "it is not running", remedy)
    yield from _check_devices(folder, config, report)

    now = time.time() if synchronised or config.trust_clock or config.simulated else None
    yield (certificate := link.check_certificate(folder, config, now))
    if report:
        yield link.judge_broker(config, report.link)
    elif certificate.verdict != "FAIL":
        yield link.judge_broker(config, link.try_broker(folder, config, now))

    yield (runtime := computer.check_runtime())
    if runtime.verdict == "ok":
        yield from _check_models(folder, config)


def _check_devices(folder: BoxFolder, config: BoxConfig, report: control.Report | None) -> Iterator[Finding]:
    usable, seen = [], set[Finding]()
    for device in config.device:
        findings = [] if config.simulated else list(wiring.check_bus(device))
        yield from (finding for finding in findings if finding not in seen)
        seen.update(findings)
        if all(finding.verdict != "FAIL" for finding in findings):
            usable.append(device)
    if report is None:
        rig = Rig(config.device, config.pid, config.cells, overrides=folder.air) if config.simulated else None
        yield from wiring.try_devices(usable, rig, config.pid)
        return
    yield from wiring.reported_devices(usable, report.health.failing)
    for part, why in report.health.failing.items():
        if part not in [device.label for device in config.device]:
            yield Finding("FAIL", part, why.rstrip("."), "See `journalctl -u vocsense-edge`.")


def _check_models(folder: BoxFolder, config: BoxConfig) -> Iterator[Finding]:
    try:
        sensors = read_state(folder.state).sensors
    except msgspec.DecodeError, UnicodeDecodeError:
        remedy = "The daemon will set it aside. Then zero and span each sensor, and install its model again."
        yield Finding("FAIL", "models", f"{folder.state} is damaged", remedy)
        return
    meter = Meter(config, check_devices(config.device))
    meter.configure(sensors)
    for quantity, gauge in meter.gauges.items():
        if not gauge.zeroed:
            remedy = f"Run `vocsense edge zero {quantity}`, then `vocsense edge span {quantity}`."
            yield Finding("warn", "calibration", f"{quantity} has had no zero", remedy)
    for quantity, sensor in sensors.items():
        if sensor.model:
            try:
                stored_model(folder, sensor.model, meter.layout)
                yield Finding("ok", "models", f"{quantity}'s model {sensor.model} fits this box, and runs")
            except VocsenseError as error:
                remedy = f"Run `vocsense edge install MODEL`, or `vocsense edge rollback {quantity}`."
                yield Finding("FAIL", "models", f"{quantity}: {error}".rstrip("."), remedy)
