"""A capture: PID windows at known concentrations, from which a calibrator is trained.

The folder holds `capture.json` and a NumPy archive for each window. Each file is written whole, so a capture
that is cut short keeps every finished window and can be taken up again.
"""

import zipfile
from dataclasses import astuple, dataclass
from pathlib import Path

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import NDArray

from vocsense_core.errors import VocsenseError
from vocsense_core.files import replacing, write_whole
from vocsense_core.formats import decode_stored

FORMAT = 1
HEADER = "capture.json"
_WINDOWS = "window-*.npz"
# An archive's keys besides `samples`, in the order of `Window`.
_NUMBERS = ("concentration", "physical", "time_s", "temperature", "humidity")


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """The format of `capture.json`: what all windows of a capture have in common."""

    format: int = field(name="format", default=FORMAT)
    quantity: str = field(name="quantity", default="voc")
    gas: str = field(name="gas", default="")  # that the box reports the quantity as; empty if not known
    rate_hz: float = field(name="rate_hz")
    samples: int = field(name="samples")
    sensor: str = field(name="sensor", default="")  # serial number
    simulated: bool = field(name="simulated", default=False)


@dataclass(frozen=True, slots=True)
class Window:
    """Concentrations are in ppb of the gas that the box reports."""

    samples: NDArray[np.floating]  # after zero and span, before denoising and compensation
    concentration: float  # the truth
    physical: float  # the window's value with humidity and temperature compensated, and no model
    time_s: float
    temperature: float = float("nan")
    humidity: float = float("nan")


class Capture:
    """A folder to add windows to: a new one, or one that was begun with the same setup."""

    def __init__(self, folder: Path, setup: Setup) -> None:
        if not (folder / HEADER).exists():
            folder.mkdir(parents=True, exist_ok=True)
            write_whole(folder / HEADER, msgspec.json.format(msgspec.json.encode(setup)) + b"\n")
        found = _read_setup(folder)
        self.folder, self.setup = folder, found
        for name in setup.__struct_fields__:
            if getattr(found, name) != getattr(setup, name) and (name != "gas" or found.gas):
                raise VocsenseError(
                    f"{folder} was begun with {name} {getattr(found, name)!r}, "
                    f"not {getattr(setup, name)!r}: capture into a new folder."
                )

    def windows(self) -> list[Window]:
        return [_read_window(path, self.setup) for path in sorted(self.folder.glob(_WINDOWS))]

    def add(self, window: Window) -> None:
        _check(window, self.setup, "The window")
        taken = (path.stem.removeprefix("window-") for path in self.folder.glob(_WINDOWS))
        number = max((int(digits) for digits in taken if digits.isdecimal()), default=0) + 1
        with replacing(self.folder / f"window-{number:05}.npz") as draft:
            np.savez(draft, **dict(zip(("samples", *_NUMBERS), astuple(window), strict=True)))


def read_capture(folder: Path) -> tuple[Setup, list[Window]]:
    capture = Capture(folder, _read_setup(folder))
    return capture.setup, capture.windows()


def _read_setup(folder: Path) -> Setup:
    path = folder / HEADER
    if not path.is_file():
        raise VocsenseError(f"{folder} has no {HEADER}: it is not a folder from `vocsense edge capture`.")
    try:
        return decode_stored(msgspec.json.decode, path.read_bytes(), Setup, FORMAT, folder)
    except msgspec.DecodeError as error:
        raise VocsenseError(f"{path} is damaged: {error}.") from error


def _read_window(path: Path, setup: Setup) -> Window:
    try:
        with path.open("rb") as file, np.load(file) as archive:
            window = Window(archive["samples"], *(float(archive[key]) for key in _NUMBERS))
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise VocsenseError(f"{path} is damaged or cut short: remove it to use the others.") from error
    _check(window, setup, str(path))
    return window


def _check(window: Window, setup: Setup, name: str) -> None:
    if np.shape(window.samples) != (setup.samples,):
        raise VocsenseError(f"{name} has {np.size(window.samples)} samples, not {setup.samples}.")
    if not (np.isfinite(window.samples).all() and np.isfinite([window.concentration, window.physical]).all()):
        raise VocsenseError(f"{name} has a missing sample or concentration.")
