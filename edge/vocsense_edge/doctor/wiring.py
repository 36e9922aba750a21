"""Checks of the buses and of the devices on them."""

import grp
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from vocsense_core.flags import Flag, flag_names
from vocsense_core.pid import Pid
from vocsense_edge.doctor.findings import Finding
from vocsense_hardware.analogue import PID
from vocsense_hardware.buses import Buses, debug_connector_warning
from vocsense_hardware.device import Device, I2cDevice
from vocsense_hardware.instruments import Instruments
from vocsense_hardware.signals import Trace

_TIMEOUT_S = 20.0  # long enough for a streaming sensor to be called silent
_NO_CONSOLE = "Run `sudo raspi-config nonint do_serial_cons 1`, and reboot."


def check_bus(device: Device, root: Path = Path("/")) -> Iterator[Finding]:
    """Checks that the device's file under /dev exists and can be opened, and that a port has no console."""
    name = device.path
    node = root / str(Path(name).absolute()).lstrip("/")
    if not node.exists():
        yield Finding("FAIL", "bus", f"{name} is missing", _how_to_get(device, root))
        return
    yield Finding("ok", "bus", f"{name} is there")
    if os.access(node, os.R_OK | os.W_OK):
        yield Finding("ok", "permissions", f"{name} may be read and written")
    else:
        group = _group_of(node)
        if group == "root":
            group = "i2c" if isinstance(device, I2cDevice) else "dialout"
            rule = f'KERNEL=="{node.resolve().name}", GROUP="{group}", MODE="0660"'
            remedy = f"Put {rule} in /etc/udev/rules.d/90-vocsense.rules, and reboot."
        else:
            remedy = f"Run `sudo usermod -aG {group} vocsense`, and restart the service."
        yield Finding("FAIL", "permissions", f"this user may not open {name}", remedy)
    if not isinstance(device, I2cDevice):
        yield from _check_port(name, node, root)


def _group_of(node: Path) -> str:
    try:
        return grp.getgrgid(node.stat().st_gid).gr_name
    except KeyError:
        return "root"


def _how_to_get(device: Device, root: Path) -> str:
    if isinstance(device, I2cDevice):
        if device.bus == 1:
            return "Run `sudo raspi-config nonint do_i2c 0`, and reboot."
        return f"Add dtoverlay=i2c-gpio,bus={device.bus} to /boot/firmware/config.txt, and reboot."
    if re.search(r"/(serial|ttyAMA|ttyS)\d+$", device.path):
        return "Add enable_uart=1 (on a Pi 5, dtoverlay=uart0-pi5) to /boot/firmware/config.txt, and reboot."
    others = [f"/{path.relative_to(root)}" for path in sorted(root.glob("dev/serial/by-id/*"))]
    return "Plug the adapter in" + (f", or set port to one of {', '.join(others)}." if others else ".")


def _check_port(name: str, node: Path, root: Path) -> Iterator[Finding]:
    tty = node.resolve().name
    if warning := debug_connector_warning(name, tty):
        remedy = (
            'Add dtoverlay=uart0-pi5 to /boot/firmware/config.txt, reboot, and set port = "/dev/ttyAMA0".'
        )
        yield Finding("warn", "bus", warning, remedy)
    if re.fullmatch(r"tty(USB|ACM)\d+", node.name):
        links = [*root.glob("dev/serial/by-id/*"), *root.glob("dev/serial/by-path/*")]
        stable = next(
            (f"/{p.relative_to(root)}" for p in links if p.resolve().name == tty), "/dev/serial/by-id/…"
        )
        yield Finding("warn", "bus", f"{name} can change its number", f'Set port = "{stable}".')
    consoles = re.findall(r"\bconsole=([^,\s]+)", (root / "proc/cmdline").read_text())
    # systemd keeps a link here for each running unit.
    getty = root / f"run/systemd/units/invocation:serial-getty@{tty}.service"
    if tty in [(root / "dev" / console).resolve().name for console in consoles]:
        yield Finding("FAIL", "console", f"the kernel's console is on {name}", _NO_CONSOLE)
    elif getty.is_symlink():
        remedy = f"Run `sudo systemctl mask --now serial-getty@{tty}`."
        yield Finding("FAIL", "console", f"a login prompt is on {name}", remedy)
    else:
        yield Finding("ok", "console", f"none is on {name}")


def try_devices(devices: Sequence[Device], buses: Buses | None, pid: Pid | None) -> Iterator[Finding]:
    """Run the real drivers until each device has given all its signals, or failed."""
    instruments = Instruments(devices, buses)
    traces: dict[str, Trace] = {}
    failing: dict[str, str] = {}
    deadline = time.monotonic() + _TIMEOUT_S + max((device.period_s for device in devices), default=0)
    instruments.start()
    try:
        while waiting := {s.device for s in instruments.signals.values() if s.name not in traces} - set(
            failing
        ):
            if time.monotonic() > deadline:
                failing |= dict.fromkeys(waiting, "it gave nothing")
                break
            time.sleep(0.1)
            traces |= instruments.drain()
            failing = instruments.failing(time.monotonic())
    finally:
        instruments.stop()
    for device in devices:
        if device.label in failing:
            yield _down(device, failing[device.label])
            continue
        signals = [signal for signal in instruments.signals.values() if signal.device == device.label]
        text = ", ".join(f"{s.name} {traces[s.name].values[-1]:.1f} {s.unit}" for s in signals)
        flags = int(np.bitwise_or.reduce([0, *(traces[s.name].flags[-1] for s in signals)])) & ~Flag.WARM_UP
        if flags:
            remedy = "Check its wiring, its range and its settings, and that it is dry."
            yield Finding("warn", device.label, f"{text} ({', '.join(flag_names(flags))})", remedy)
        else:
            yield Finding("ok", device.label, text)
    if pid and PID in traces and (fault := pid.fault(float(np.median(traces[PID].values)))):
        remedy = (
            "Check its supply and signal wire, any jumper or divider, and that the lamp and stack are seated."
        )
        yield Finding("FAIL", "pid", fault, remedy)


def reported_devices(devices: Sequence[Device], failing: Mapping[str, str]) -> Iterator[Finding]:
    """Findings from the running daemon's report, since opening its devices would disturb it."""
    for device in devices:
        if device.label in failing:
            yield _down(device, failing[device.label])
        else:
            yield Finding("ok", device.label, "the daemon reports no trouble")


def _down(device: Device, why: str) -> Finding:
    if isinstance(device, I2cDevice):
        remedy = (
            f"Check its power, SDA and SCL, and that `i2cdetect -y {device.bus}` shows {device.address:02x}."
        )
    else:
        remedy = f"Check its power and its wiring to {device.path}, and its table in box.toml."
    return Finding("FAIL", device.label, why, remedy)
