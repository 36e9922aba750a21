"""A gas routine at a terminal: the prompts, the live trace and the result."""

import os
import signal
import subprocess
from collections import deque
from collections.abc import Callable
from contextlib import closing

import click
from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from vocsense_core.commands import note
from vocsense_core.errors import VocsenseError
from vocsense_core.records import Routine
from vocsense_edge import control
from vocsense_edge.folder import BoxFolder
from vocsense_edge.status import day

_BARS = "▁▂▃▄▅▆▇█"
_LEAST_SPREAD_PPB = 20.0  # so that a settled trace looks flat


def guide(
    folder: BoxFolder,
    request: control.Request,
    *,
    prompts: bool,
    gas_command: str | None,
    keep: Callable[[control.Captured], None] | None = None,
) -> Routine:
    # A hang-up must still shut off the gas.
    endings = (signal.SIGHUP, signal.SIGTERM) if gas_command else ()
    handlers = {number: signal.signal(number, signal.default_int_handler) for number in endings}
    try:
        with closing(control.Connection(folder)) as connection:
            connection.send(request)
            update = connection.receive()
            while isinstance(update, control.Prompt):
                _ask_for_gas(update, request, prompts, gas_command)
                connection.send(control.Proceed())
                update = _watch(connection, keep)
    except KeyboardInterrupt, click.Abort:
        note("")  # past the terminal's ^C
        left = "the same command carries on from here" if keep else "the calibration is as it was"
        raise VocsenseError(f"Stopped: {left}. Close the cylinder and take off the cap.") from None
    finally:
        if gas_command:
            _switch_gas(gas_command, None)
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert isinstance(update, control.Finished)
    return update.routine


def show(routine: Routine) -> None:
    console = Console(markup=False, highlight=False)
    if routine.points:
        table = Table(box=None, pad_edge=False)
        for heading in ("Gas, ppb", "Signal, mV", "As found", "As left", "Limit", "T90, s", ""):
            table.add_column(heading, justify="right")
        for point in routine.points:
            numbers = (point.signal_mv, point.as_found, point.as_left)
            t90 = "-" if point.t90_s is None else f"{point.t90_s:.0f}"
            result = "pass" if point.passed else "FAIL"
            table.add_row(
                f"{point.applied:g}", *(f"{n:z.1f}" for n in numbers), f"± {point.limit:g}", t90, result
            )
        console.print(table)
    if routine.sensitivity_mv_per_ppb is not None:
        console.print(f"Sensitivity {1000 * routine.sensitivity_mv_per_ppb:.2f} mV/ppm.")
    good = routine.outcome in ("passed", "done")
    words = [f"{routine.kind.capitalize()} of {routine.quantity}: {routine.outcome.upper()}.", routine.note]
    if routine.kind in ("zero", "span", "multipoint"):
        words.append(f"Calibration {routine.calibration} is {'now' if good else 'still'} in force.")
    if good and routine.next_due_ms:
        words.append(f"The next check is due on {day(routine.next_due_ms)}.")
    console.print(" ".join(filter(None, words)), style="bold green" if good else "bold red", soft_wrap=True)


def _ask_for_gas(
    prompt: control.Prompt, request: control.Request, prompts: bool, command: str | None
) -> None:
    gas = prompt.gas
    species = "isobutylene" if request.quantity == "voc" else request.quantity.upper()
    wanted = f"{gas.ppb:g} ppb {species}" if gas.ppb else "zero air"
    wanted += "" if gas.humidity is None else f" at {gas.humidity:g} % humidity"
    place = f"Gas {prompt.step} of {prompt.steps}: " if prompt.steps > 1 else ""
    if command:
        _switch_gas(command, gas)
    if prompts and not command:
        text = (
            f"{place}Readings are flagged now. Fit the cap, let {wanted} flow at 0.5 L/min, and press Enter"
        )
        click.prompt(text, default="", show_default=False, prompt_suffix=". ", err=True)
    else:
        note(f"{place}Waiting for {wanted} to settle.")


def _switch_gas(command: str, gas: control.Gas | None) -> None:
    numbers = {"VOCSENSE_PPB": gas and gas.ppb, "VOCSENSE_HUMIDITY": gas and gas.humidity}
    settings = {name: "" if number is None else f"{number:.10g}" for name, number in numbers.items()}
    status = subprocess.run(command, shell=True, env=os.environ | settings, check=False).returncode
    if status and gas:
        raise VocsenseError(f"The gas command ended with status {status}.")
    if status:
        note(f"The gas command ended with status {status}, so the gas may still be flowing.")


def _watch(connection: control.Connection, keep: Callable[[control.Captured], None] | None) -> control.Reply:
    """Draw the trace until the next prompt or the end."""
    console = Console(stderr=True)
    trace: deque[float] = deque(maxlen=max(console.width - 40, 10))
    in_a_log = not console.is_terminal  # where the trace would have no line end, and run into the result
    with Live(console=console, auto_refresh=False, redirect_stdout=False, transient=in_a_log) as live:
        while True:
            update = connection.receive()
            if isinstance(update, control.Progress):
                trace.append(update.ppb)
                minutes, seconds = divmod(round(update.elapsed_s), 60)
                line = (
                    f"{minutes:2}:{seconds:02} {update.phase:<11}{update.ppb:z10.1f} ppb  {_sparkline(trace)}"
                )
                live.update(Text(line), refresh=True)
            elif isinstance(update, control.Captured) and keep:
                keep(update)
            else:
                return update


def _sparkline(trace: deque[float]) -> str:
    low, high = min(trace), max(trace)
    spread = max(high - low, _LEAST_SPREAD_PPB, 0.05 * abs(high))
    bottom = (low + high - spread) / 2
    return "".join(_BARS[min(int((ppb - bottom) / spread * len(_BARS)), len(_BARS) - 1)] for ppb in trace)
