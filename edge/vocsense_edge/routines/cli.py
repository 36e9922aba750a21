"""The technician's commands. Each works through the running daemon."""

import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vocsense_core.commands import FOLDER, INPUT_FILE, note, with_options
from vocsense_core.errors import VocsenseError
from vocsense_edge.folder import BoxFolder, folder_option

if TYPE_CHECKING:
    from vocsense_edge import control


_LONGEST_TEXT = 500
_MOST_PPB = 10_000_000
_DATE = click.DateTime(["%Y-%m-%d"])


def _text(value: str) -> str:
    if len(value) > _LONGEST_TEXT or not value.isprintable():
        raise click.BadParameter(f"use up to {_LONGEST_TEXT} printable characters.")
    return value.strip()


def _ppb(value: str) -> float:
    with suppress(ValueError):
        if 0 <= float(value) <= _MOST_PPB:
            return float(value)
    raise click.BadParameter(f"{value!r} is not a plain number from 0 to {_MOST_PPB}.")


def _numbers(value: str) -> list[float]:
    if any(word.startswith("0") and word[1:2].isdigit() for word in value.split(",")):
        raise click.BadParameter(
            "write thousands without a comma, which here parts one number from the next."
        )
    return [_ppb(word) for word in value.split(",")]


_quantity = click.argument("quantity", default="voc", type=str.lower)
_technician = click.option(
    "--technician", type=_text, metavar="NAME", envvar="VOCSENSE_TECHNICIAN", show_envvar=True
)
_note = click.option("--note", "remark", type=_text, metavar="TEXT", default="", help="For the record.")


def _gas_options[F: Callable[..., Any]](command: F) -> F:
    options = [
        _technician,
        click.option(
            "--cylinder", type=_text, metavar="ID", help="The number on the cylinder, or the generator's."
        ),
        click.option(
            "--expiry", type=_DATE, metavar="YYYY-MM-DD", help="The cylinder's; not needed for zero air."
        ),
        _note,
        click.option(
            "--yes", "-y", "scripted", is_flag=True, help="No prompts: wait for the gas by its signal."
        ),
        click.option(
            "--gas-command",
            metavar="COMMAND",
            help="Run before each gas, with VOCSENSE_PPB and VOCSENSE_HUMIDITY; at the end they are empty.",
        ),
        click.option("--json", "as_json", is_flag=True, help="Print the routine's record as JSON."),
        folder_option,
    ]
    return with_options(command, options)


def _given_or_asked(given: Any, option: str, question: str, kind: Any, scripted: bool = False) -> Any:
    if given not in (None, ""):
        return given
    if scripted:
        raise click.UsageError(f"With --yes there are no prompts, so give {option}.")
    return click.prompt(question, type=kind, err=True)


def _run_routine(
    kind: Any,
    quantity: str,
    gases: Callable[[control.Report], tuple[control.Gas, ...]],
    keep: Callable[[control.Captured], None] | None = None,
    *,
    folder: BoxFolder,
    technician: str | None,
    cylinder: str | None,
    expiry: datetime | None,
    remark: str,
    scripted: bool,
    gas_command: str | None,
    as_json: bool,
) -> None:
    import msgspec

    from vocsense_edge import control
    from vocsense_edge.routines.terminal import guide, show

    # Checked before the prompts, so that a cold sensor is refused at once.
    report = control.ask(folder, control.Status(ready_for=(kind, quantity)), control.Report)
    wanted = gases(report)
    technician = _given_or_asked(technician, "--technician", "Your name", _text, scripted)
    cylinder = _given_or_asked(cylinder, "--cylinder", "Cylinder number", _text, scripted)
    if any(gas.ppb for gas in wanted):
        expiry = _given_or_asked(expiry, "--expiry", "Its expiry date, as YYYY-MM-DD", _DATE, scripted)
    request = control.Request(
        kind=kind,
        quantity=quantity,
        gases=wanted,
        technician=technician or "",
        cylinder=cylinder or "",
        expiry=expiry.date().isoformat() if expiry else "",
        note=remark,
    )
    routine = guide(folder, request, prompts=not scripted, gas_command=gas_command, keep=keep)
    if as_json:
        record = msgspec.structs.asdict(routine) | {
            "points": list(map(msgspec.structs.asdict, routine.points))
        }
        click.echo(msgspec.json.encode(record))
    else:
        show(routine)
    if not gas_command:
        note("Close the cylinder and take off the cap. Readings count again once the gas has cleared.")
    sys.exit(0 if routine.outcome in ("passed", "done") else 1)


def _with_levels(
    kind: str, quantity: str, levels: Callable[[], list[float]], options: dict[str, Any]
) -> None:
    from vocsense_edge.control import Gas

    _run_routine(kind, quantity, lambda _: tuple(map(Gas, levels())), **options)


def _cylinder_level(ppb: float | None, options: dict[str, Any]) -> Callable[[], list[float]]:
    question = "Concentration on the cylinder, in ppb (1 ppm is 1000)"
    return lambda: [_given_or_asked(ppb, "--ppb", question, _ppb, options["scripted"])]


def _levels(ppb: list[float] | None, options: dict[str, Any]) -> list[float]:
    return _given_or_asked(
        ppb, "--ppb", "Concentrations in ppb, with commas between", _numbers, options["scripted"]
    )


@click.command()
@_quantity
@_gas_options
def zero(quantity: str, **options: Any) -> None:
    """Set a sensor's zero in zero air.

    QUANTITY is voc, the default, or a cell's gas such as no2.
    """
    _with_levels("zero", quantity, lambda: [0.0], options)


@click.command()
@_quantity
@click.option("--ppb", type=_ppb, metavar="PPB", help="The concentration on the cylinder.")
@_gas_options
def span(quantity: str, ppb: float | None, **options: Any) -> None:
    """Set a sensor's sensitivity in span gas."""
    _with_levels("span", quantity, _cylinder_level(ppb, options), options)


@click.command()
@_quantity
@click.option("--ppb", type=_ppb, metavar="PPB", help="The concentration on the cylinder; 0 checks the zero.")
@_gas_options
def check(quantity: str, ppb: float | None, **options: Any) -> None:
    """Test a sensor with gas, and adjust nothing."""
    _with_levels("check", quantity, _cylinder_level(ppb, options), options)


@click.command()
@_quantity
@click.option("--ppb", type=_numbers, metavar="0,250,...", help="Zero and at least two more, in order.")
@_gas_options
def multipoint(quantity: str, ppb: list[float] | None, **options: Any) -> None:
    """Set zero and sensitivity from several gases."""
    _with_levels("multipoint", quantity, lambda: _levels(ppb, options), options)


@click.command()
@click.argument("destination", type=FOLDER)
@click.option("--ppb", type=_numbers, metavar="0,100,...", help="The concentrations of isobutylene.")
@click.option("--humidity", type=_numbers, metavar="20,50,...", help="Repeat them at each of these, in %.")
@click.option("--windows", type=click.IntRange(1, 1000), default=3, show_default=True, help="Of each gas.")
@_gas_options
def capture(
    destination: Path, ppb: list[float] | None, humidity: list[float] | None, windows: int, **options: Any
) -> None:
    """Record PID windows in known gas, for training.

    `vocsense calibrator train --windows DESTINATION` reads the folder. After an interruption, the same
    command takes only the windows that are missing.
    """
    from vocsense_core.capture import Capture
    from vocsense_edge.routines.capturing import keep_window, open_capture, still_wanted

    if humidity and max(humidity) > 100:
        raise click.BadParameter("humidity is at most 100 %.", param_hint="--humidity")
    opened: list[Capture] = []

    def gases(report: control.Report) -> tuple[control.Gas, ...]:
        levels = _levels(ppb, options)
        opened.append(open_capture(destination, report))
        wanted = still_wanted(opened[0], levels, humidity or [], windows, report.response_factor)
        if not wanted:
            click.echo(f"{destination} already has all of these windows.")
            sys.exit(0)
        note(f"{sum(gas.windows for gas in wanted)} windows are still to be taken, in {len(wanted)} gases.")
        return wanted

    _run_routine("capture", "voc", gases, lambda update: keep_window(opened[0], update), **options)


def _send_command(folder: BoxFolder, command: control.Command) -> None:
    from vocsense_edge import control

    click.echo(control.ask(folder, command, control.Done).text)


@click.command()
@click.option("--minutes", type=click.IntRange(1, 480), default=60, show_default=True)
@click.option("--end", is_flag=True, help="End it now.")
@_technician
@_note
@folder_option
def maintenance(minutes: int, end: bool, technician: str | None, remark: str, folder: BoxFolder) -> None:
    """Keep readings out of means and alarms for a while."""
    from vocsense_edge.control import Maintain

    name = "" if end else _given_or_asked(technician, "--technician", "Your name", _text)
    _send_command(folder, Maintain(minutes=0 if end else minutes, technician=name, note=remark))


@click.command()
@click.argument("quantity", type=str.lower)
@click.argument("part", type=click.Choice(["lamp", "sensor"]))
@click.option("--serial", type=_text, metavar="NUMBER", help="The new sensor's.")
@_technician
@_note
@folder_option
def replace(
    quantity: str, part: Any, serial: str | None, technician: str | None, remark: str, folder: BoxFolder
) -> None:
    """Record a new lamp or sensor.

    It then needs its warm-up, a zero and a span. A new sensor retires its models; a new lamp, only those
    that take raw millivolts.
    """
    from vocsense_edge.control import Replace

    if part == "sensor":
        serial = _given_or_asked(serial, "--serial", "The new sensor's serial number", _text)
    technician = _given_or_asked(technician, "--technician", "Your name", _text)
    _send_command(
        folder,
        Replace(quantity=quantity, part=part, serial=serial or "", technician=technician or "", note=remark),
    )


@click.command()
@click.argument("model", type=INPUT_FILE)
@click.option(
    "--force", is_flag=True, help="Although it failed its quality gate, or learnt from simulated data."
)
@folder_option
def install(model: Path, force: bool, folder: BoxFolder) -> None:
    """Put a calibrator to work, with no restart."""
    from vocsense_core.wire import MAX_MODEL_BYTES
    from vocsense_edge.control import Install

    if model.stat().st_size > MAX_MODEL_BYTES:
        raise VocsenseError(f"{model} is over a box's limit of {MAX_MODEL_BYTES // 2**20} MiB.")
    _send_command(folder, Install(model=model.read_bytes(), name=click.format_filename(model), force=force))


@click.command()
@click.argument("quantity", default="", type=str.lower)
@folder_option
def rollback(quantity: str, folder: BoxFolder) -> None:
    """Go back to the previous model, or to none."""
    from vocsense_edge.control import Rollback

    _send_command(folder, Rollback(quantity=quantity))
