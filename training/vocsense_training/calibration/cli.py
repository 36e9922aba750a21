"""`vocsense calibrator`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from vocsense_analysis.table_options import TableOptions, table_options
from vocsense_core.commands import (
    INPUT_FILE,
    OUTPUT_FILE,
    OUTPUT_FILE_OR_FOLDER,
    LazyGroup,
    from_option,
    note,
    to_option,
    with_options,
    working,
)
from vocsense_core.units import known_unit, split_unit


@click.group(cls=LazyGroup, extra="training")
def calibrator() -> None:
    """Train, apply and inspect calibrators, and learn a PID's zero."""


def _units(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    units = {}
    for name, _, unit in (pair.partition("=") for pair in pairs):
        if not (name and unit):
            raise click.BadParameter(f"{name!r} is not of the form NAME=UNIT.")
        if split_unit(unit)[1] and not known_unit(unit):
            raise click.BadParameter(f"{unit!r} is not a concentration of a known gas.")
        units[name.strip()] = known_unit(unit) or unit.strip()
    return units


def _names(_context: click.Context, _option: click.Parameter, lists: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.strip() for names in lists for name in names.split(",") if name.strip())


def _seconds(_context: click.Context, _option: click.Parameter, minutes: float | None) -> float | None:
    if minutes is not None and not math.isfinite(minutes):
        raise click.BadParameter(f"{minutes} is not a number of minutes.")
    return minutes and 60 * minutes


def _unit_option[F: Callable[..., Any]](more: str = "") -> Callable[[F], F]:
    text = f"The unit of a column whose header has none{more}."
    return click.option("--unit", "units", multiple=True, metavar="NAME=UNIT", callback=_units, help=text)


def _reference_options(command: Any) -> Any:
    options = [
        click.option("--reference", type=INPUT_FILE, help="The reference's table; it may be the sensor's."),
        click.option("--reference-column", metavar="NAME", help="Its column, if not named as the target."),
        click.option("--reference-station", metavar="NAME", help="Its station, in a table of several."),
        click.option("--reference-zone", metavar="ZONE", help="Its zone, if not that of --zone."),
        click.option(
            "--reference-model",
            type=INPUT_FILE,
            help="The reference table is another box's, and this is that box's calibrator.",
        ),
        click.option(
            "--shift",
            "shift_s",
            type=click.FloatRange(-1e6, 1e6),
            default=0.0,
            metavar="MINUTES",
            callback=_seconds,
            help="Move the reference later by this much; -60 for stamps that mark an hour's end.",
        ),
        _unit_option("; the name `reference` is the reference's"),
    ]
    return with_options(command, options)


@calibrator.command()
@click.option("--sensor", "sensors", type=INPUT_FILE, multiple=True, help="A sensor's table. Repeatable.")
@click.option("--target", "targets", multiple=True, callback=_names, help="Quantities, as no2 or no2,o3.")
@click.option(
    "--windows",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder from `vocsense edge capture`, in place of tables.",
)
@click.option(
    "--method", type=click.Choice(["auto", "sra-svr", "pca-ga-svr"]), default="auto", show_default=True
)
@click.option(
    "-o",
    "--output",
    type=OUTPUT_FILE_OR_FOLDER,
    required=True,
    help="The model file; a folder, for several boxes or targets.",
)
@click.option("--report", type=OUTPUT_FILE_OR_FOLDER, help="An HTML report; a folder, for several.")
@click.option(
    "--inputs", multiple=True, callback=_names, metavar="A,B", help="Use only these sensor columns."
)
@from_option()
@to_option()
@click.option(
    "--interval",
    "interval_s",
    type=click.FloatRange(1 / 60, 1e5),
    metavar="MINUTES",
    callback=_seconds,
    help="Average over this long, rather than over the reference's own step.",
)
@_reference_options
@table_options
def train(windows: Path | None, output: Path, report: Path | None, **given: Any) -> None:
    """Train a calibrator from a co-location, or from PID windows.

    The model is judged on data later than its fit. One that fails is still written, marked as failed, and a
    box refuses it.
    """
    tables, method = [given["sensors"], given["targets"], given["reference"]], given["method"]
    if any(tables) if windows else not all(tables):
        raise click.UsageError("Give either --sensor, --reference and --target, or --windows alone.")
    if method == ("sra-svr" if windows else "pca-ga-svr"):
        raise click.UsageError(f"{method} is not a method for {'windows' if windows else 'tables'}.")

    from vocsense_training.calibration import jobs
    from vocsense_training.calibration.loader import TableLoader

    if windows:
        jobs.train_capture(windows, method, output, report)
    else:
        request = jobs.Request(**{name: given.pop(name) for name in jobs.Request.__dataclass_fields__})
        jobs.train_tables(request, TableLoader(**given), output, report)


@calibrator.command()
@click.argument("model", type=INPUT_FILE)
@click.argument("sensor", type=INPUT_FILE)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The table of calibrated values.")
@click.option("--station", metavar="NAME", help="The box, in a table of several.")
@_reference_options
@table_options
def apply(
    model: Path, sensor: Path, output: Path, station: str | None, table: TableOptions, **reading: Any
) -> None:
    """Calibrate each row of SENSOR: time, value, 95 % uncertainty and flags.

    With --reference the values follow drift, from the reference's rows before their own UTC day.
    """
    if not reading["reference"] and any(reading[name] for name in reading if name != "units"):
        raise click.UsageError("An option about the reference needs --reference.")

    from vocsense_analysis.tables import write_table
    from vocsense_training.calibration.applying import apply_table, load
    from vocsense_training.calibration.loader import TableLoader

    loaded, loader = load(model), TableLoader(table=table, **reading)
    if not loaded.card.passed:
        note(f"{model.name} failed its quality gate. {loaded.card.verdict}")
    with working("Calibrating"):
        rows = loader.sensor(sensor, station)
        reference = loader.truth(loaded.card.target) if loader.reference else None
        write_table(apply_table(loaded, rows, reference), output)


@calibrator.command()
@click.argument("sensor", type=INPUT_FILE)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The table of corrected values.")
@click.option("--station", metavar="NAME", help="The box, in a table of several.")
@click.option("--pid", default="minipid2-ppb", show_default=True, metavar="MODEL", help="As in box.toml.")
@click.option(
    "--uncorrected", is_flag=True, help="Leave the values as they are, and widen their uncertainty."
)
@_unit_option()
@table_options
def zero(
    sensor: Path, output: Path, station: str | None, pid: str, uncorrected: bool, **reading: Any
) -> None:
    """Subtract a PID's learnt zero from each row of SENSOR: time, value, 95 % uncertainty, flags and zero.

    SENSOR has `voc` from just after a zero and span, and `temperature` and `humidity` if there are any. No
    value uses a later row.
    """
    from vocsense_analysis.tables import write_table
    from vocsense_core.pid import spec_of
    from vocsense_training.calibration.loader import TableLoader
    from vocsense_training.calibration.zeroing import zero_table

    spec = spec_of(pid)
    with working("Learning the zero"):
        rows = TableLoader(**reading).sensor(sensor, station)
        write_table(zero_table(rows, sensor, spec, subtract=not uncorrected), output)


@calibrator.command()
@click.argument("model", type=INPUT_FILE)
@click.option("--json", "as_json", is_flag=True, help="The whole card, for programs.")
def show(model: Path, as_json: bool) -> None:
    """Say what a calibrator takes and gives, how it scored, and whether it passed."""
    import msgspec

    from vocsense_core.calibrator import Calibrator
    from vocsense_training.calibration.reports.summary import card_text

    loaded = Calibrator(model.read_bytes(), str(model))
    if as_json:
        click.echo(
            msgspec.json.format(msgspec.json.encode({"id": loaded.id, **msgspec.to_builtins(loaded.card)}))
        )
    else:
        click.echo(card_text(loaded.card, loaded.id))


@calibrator.command()
@click.argument("model", type=INPUT_FILE)
@click.argument("units", nargs=-1, metavar="NAME=UNIT...", callback=_units)
@click.option("--defaults", is_flag=True, help="Take °C, %, hPa, m/s and mV for weather and raw signals.")
@click.option("-o", "--output", type=OUTPUT_FILE, help="Write here, rather than over MODEL.")
def units(model: Path, units: dict[str, str], defaults: bool, output: Path | None) -> None:
    """State the units that the training tables left out. A box installs a model only when all are stated.

    The name `reference` stands for the reference's column, where its unit differs from the sensor's. A unit
    may name its gas, as 'voc=ppb as benzene'.
    """
    from vocsense_core.files import write_whole
    from vocsense_training.calibration.reports.summary import unstated_text
    from vocsense_training.calibration.stated_units import with_stated_units

    data, card = with_stated_units(model.read_bytes(), str(model), units, defaults)
    write_whole(output or model, data)
    click.echo(unstated_text(card) or f"Every unit of {output or model} is stated.")
