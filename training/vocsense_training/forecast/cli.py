"""`vocsense forecaster`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from vocsense_analysis.table_options import table_options
from vocsense_core.commands import (
    INPUT_FILE,
    OUTPUT_FILE,
    LazyGroup,
    from_option,
    note,
    progress_bar,
    to_option,
    with_options,
)

if TYPE_CHECKING:
    from vocsense_analysis.forecast.card import Imputation, IntervalMethod, Method

_INTERVALS = click.Choice(["adaptive", "sparse-kde"])


@click.group(cls=LazyGroup, extra="training")
def forecaster() -> None:
    """Train and test regional forecasters."""


def _horizons(_context: click.Context, _option: click.Parameter, text: str) -> list[int]:
    try:
        spans = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    except ValueError as error:
        raise click.BadParameter(f"{text!r} is not a list of hours such as 1,6,24 or 1-48.") from error
    if not all(1 <= span[0] <= span[-1] <= 72 for span in spans):
        raise click.BadParameter("each horizon must be from 1 to 72 hours, and a range must rise.")
    return [hour for span in spans for hour in range(span[0], span[-1] + 1)]


def _units(_context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as NAME=UNIT, or as NAME,NAME=UNIT.")
    split = (pair.split("=", 1) for pair in pairs)
    return {name: unit for names, unit in split for name in names.split(",")}


def _network_options(command: Callable[..., Any]) -> Callable[..., Any]:
    options = [
        click.option("--readings", type=INPUT_FILE, required=True, help="Hourly table: time, station, ..."),
        click.option("--stations", type=INPUT_FILE, required=True, help="station, latitude, longitude."),
        click.option("--weather", type=INPUT_FILE, help="Weather forecasts for the region, by the hour."),
        click.option("--report", type=OUTPUT_FILE, help="Also write an HTML report, beside other methods."),
        click.option(
            "--level",
            "levels",
            type=click.FloatRange(0),
            multiple=True,
            help="An alarm level, for the chance of passing it. Repeatable.",
        ),
        click.option(
            "--unit",
            "units",
            multiple=True,
            metavar="NAMES=UNIT",
            callback=_units,
            help="The unit of columns whose header has none, as pm25,no2=ug/m3. Repeatable.",
        ),
        click.option(
            "--default-units",
            is_flag=True,
            help="Any other such column is in µg/m³, °C, %, hPa, m/s, degrees or mm, as on a gateway.",
        ),
    ]
    return with_options(table_options(command), options)


@contextmanager
def _progress(task: str) -> Iterator[Callable[[float], None]]:
    with progress_bar() as bar:
        handle = bar.add_task(task, total=1)
        yield lambda share: bar.advance(handle, share)


@forecaster.command()
@click.option("--quantity", required=True, help="The column to forecast, as voc or pm25.")
@click.option(
    "--method",
    type=click.Choice(["auto", "xgboost-gcn-mlr", "graph-unet"]),
    default="auto",
    show_default=True,
)
@click.option("--horizons", default="1-24", show_default=True, callback=_horizons, help="Hours, up to 72.")
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The model file, M.onnx.")
@_network_options
@click.option(
    "--imputation",
    type=click.Choice(["neighbours", "knn-euclidean", "knn-mahalanobis"]),
    help="How gaps are filled.  [default: neighbours for auto, else knn-euclidean]",
)
@click.option("--intervals", type=_INTERVALS, default="adaptive", show_default=True)
@click.option("--quick", is_flag=True, help="Small models, in seconds: for a first look.")
@click.option("--simulated", is_flag=True, help="Label the model as trained on simulated readings.")
def train(
    quantity: str,
    method: Method,
    horizons: list[int],
    output: Path,
    report: Path | None,
    levels: tuple[float, ...],
    imputation: Imputation | None,
    intervals: IntervalMethod,
    quick: bool,
    simulated: bool,
    **reading: Any,
) -> None:
    """Train a forecaster on a network's hourly history."""
    from vocsense_analysis.tables import column_name
    from vocsense_core.files import write_whole
    from vocsense_training.forecast import train as training
    from vocsense_training.forecast.network import read_network
    from vocsense_training.forecast.summary import card_text

    if levels and not report:
        raise click.UsageError("In training, --level is for the report: give --report too.")
    network = read_network(**reading)
    with _progress("Training") as advance:
        trained = training.train(
            network.history,
            column_name(quantity),
            method,
            horizons,
            weather=network.weather,
            imputation=imputation,
            intervals=intervals,
            quick=quick,
            simulated=simulated,
            advance=advance,
        )
    write_whole(output, trained.data)
    click.echo(card_text(trained.card))
    if unstated := [name for name, unit in trained.card.units.items() if not unit]:
        note(
            f"No unit is stated for {', '.join(unstated)}: before a gateway takes the model, "
            "train it with --unit or --default-units."
        )
    if report:
        from vocsense_analysis.forecast.runtime import Forecaster
        from vocsense_training.forecast.backtest import backtest
        from vocsense_training.forecast.report import forecast_report

        trial, history = Forecaster(trained.trial, output.name), network.history
        with _progress("Comparing") as advance:
            run = backtest(trial, history, trained.card.scored_from, network.weather)
            forecast_report(trained.card, trial, history, network.weather, run, levels, advance).write(report)


@forecaster.command()
@click.argument("model", type=INPUT_FILE)
@from_option("It is the first origin, and must follow the training period.", required=True)
@to_option("Later readings serve only for scoring.")
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The table of forecasts.")
@_network_options
@click.option("--intervals", type=_INTERVALS, help="In place of the model's own kind.")
def backtest(
    model: Path,
    start: str,
    end: str | None,
    output: Path,
    report: Path | None,
    levels: tuple[float, ...],
    intervals: IntervalMethod | None,
    **reading: Any,
) -> None:
    """Forecast from every hour of a later period, as the gateway would have."""
    from vocsense_analysis.forecast.runtime import Forecaster
    from vocsense_analysis.tables import write_tables
    from vocsense_training.forecast import backtest as replaying
    from vocsense_training.forecast.network import read_network
    from vocsense_training.forecast.summary import frame_text

    loaded = Forecaster(model.read_bytes(), model.name, intervals)
    network = read_network(**reading)
    history, origins = network.history, network.hours(start, end)
    with _progress("Forecasting") as advance:
        run = replaying.backtest(loaded, history, origins.start, network.weather, advance, origins.stop - 1)
    note(*replaying.caveats(loaded, history, network.weather))
    with _progress("Writing") as advance:
        write_tables(run.tables(levels, network.past_the_hour_s, advance), output)
    if len(skill := run.skill()):
        note(frame_text(skill))
    if report:
        from vocsense_training.forecast.report import forecast_report

        with _progress("Comparing") as advance:
            forecast_report(loaded.card, loaded, history, network.weather, run, levels, advance).write(report)


@forecaster.command()
@click.argument("model", type=INPUT_FILE)
@click.option("--json", "as_json", is_flag=True, help="All of its metadata, as JSON.")
def show(model: Path, as_json: bool) -> None:
    """Say what a model is for, what it was trained on and how well it did."""
    import msgspec

    from vocsense_analysis.forecast.runtime import Forecaster
    from vocsense_training.forecast.summary import card_text

    loaded = Forecaster(model.read_bytes(), model.name)
    if as_json:
        click.echo(msgspec.json.format(msgspec.json.encode(loaded.card)))
    else:
        click.echo(f"{'Id':<22}{loaded.id}\n{card_text(loaded.card)}")
