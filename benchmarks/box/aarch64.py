"""The base install, on conda-forge's Python for arm64 under qemu-user. It needs micromamba, and no root."""

import subprocess
import sys
from pathlib import Path

_PROJECT = Path(__file__).parents[2]
_PYTHON = (_PROJECT / ".python-version").read_text().strip()
_CACHE = Path(sys.prefix) / "aarch64"
# onnxruntime reads this at import, and crashes on the host's.
_CPUINFO = """\
processor\t: 0
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""

_ONE_WINDOW = """
import pathlib, platform, sys, tempfile
from vocsense_core.pid import Pid
from vocsense_edge.config import BoxConfig
from vocsense_edge.control import Status
from vocsense_edge.simulation import SimulatedBox
from vocsense_hardware.registry import STANDARD

with tempfile.TemporaryDirectory() as folder:
    config = BoxConfig(box="arm", simulated=True, pid=Pid(zero_mv=65), device=STANDARD)
    box = SimulatedBox(pathlib.Path(folder), config, 1.8e9, lambda _: {"voc": 800})
    box.install(pathlib.Path(sys.argv[1]).read_bytes(), force=True)
    box.advance(1.8e9 + 60)
    voc = box.carry_out(Status()).values[0]
    assert voc.model and "missing_input" not in voc.flags, voc
    print(platform.machine(), voc.value)
"""


def _run(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def _environment() -> tuple[Path, Path]:
    """The Python, and the root of the system libraries that it runs on."""
    prefix = _CACHE / "python"
    root = prefix / "aarch64-conda-linux-gnu/sysroot"
    if not (root / "proc/cpuinfo").exists():
        create = ["micromamba", "create", "-qy", "-p", prefix, "--platform", "linux-aarch64", "--no-pyc"]
        _run(*create, "-c", "conda-forge", f"python={_PYTHON}", "libstdcxx", "sysroot_linux-aarch64>=2.28")
        (root / "proc").mkdir(exist_ok=True)
        (root / "proc/cpuinfo").write_text(_CPUINFO)
    return prefix / f"bin/python{_PYTHON}", root


def one_window(model: Path) -> tuple[float, float]:
    """A simulated box's calibrated value on aarch64, and on this machine."""
    (python, root), packages = _environment(), _CACHE / "packages"
    target = ["--target", packages, "--python-platform", "aarch64-manylinux_2_28"]
    uv = Path(sys.executable).with_name("uv")
    _run(
        uv,
        "pip",
        "install",
        "-q",
        "--python",
        sys.executable,
        *target,
        "--reinstall-package",
        "vocsense",
        _PROJECT,
    )
    qemu = ["qemu-aarch64", "-cpu", "cortex-a72", "-L", root, "-E", f"PYTHONPATH={packages}"]
    machine, value = _run(*qemu, python, "-sP", "-c", _ONE_WINDOW, model).split()
    assert machine == "aarch64", machine
    return float(value), float(_run(sys.executable, "-c", _ONE_WINDOW, model).split()[1])
