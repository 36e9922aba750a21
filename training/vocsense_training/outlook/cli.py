"""`vocsense outlook`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from vocsense_analysis.table_options import TableOptions, table_options
from vocsense_core.commands import FOLDER, INPUT_FILE, OUTPUT_FILE, LazyGroup, note
from vocsense_training.outlook.coatings import SQUARE_METRES, Coatings

_METHODS = "auto last-value damped-trend pooled-growth catboost gm11 gm1n gm1n-markov grey-catboost"


@click.group(cls=LazyGroup, extra="outlook")
def outlook() -> None:
    """Estimate and forecast yearly emissions by region."""


def _coating_options(command: Callable[..., Any]) -> Callable[..., Any]:
    for setting in reversed(fields(Coatings)):
        command = click.option(
            f"--{setting.name.replace('_', '-')}",
            type=float,
            default=setting.default,
            show_default=True,
            help=f"{setting.metadata['meaning']}.",
        )(command)
    return command


@outlook.command()
@click.argument("panel", type=INPUT_FILE)
@click.option("--area", required=True, metavar="COLUMN", help="The floor area completed in each year.")
@click.option(
    "--area-unit",
    type=click.Choice(list(SQUARE_METRES)),
    required=True,
    help="Its unit. Chinese yearbooks use 10000m2.",
)
@click.option("-o", "--output", type=OUTPUT_FILE, required=True, help="The panel, with voc_t and its parts.")
@_coating_options
@table_options
def inventory(
    panel: Path, area: str, area_unit: str, output: Path, table: TableOptions, **settings: float
) -> None:
    """VOC from architectural coatings, by region and year, from floor area."""
    from vocsense_analysis.tables import column_name, read_panel, write_table
    from vocsense_training.outlook.inventory import with_emissions

    coatings = Coatings(**settings)
    read = read_panel(panel, table)
    rows, notes = with_emissions(read, column_name(area), SQUARE_METRES[area_unit], coatings)
    note(*read.notes, *notes)
    write_table(rows, output)
    click.echo(f"{sum(coatings.grams_per_m2().values()):.10g} g of VOC per m² of floor; wrote {output}.")


@outlook.command()
@click.argument("panel", type=INPUT_FILE)
@click.option("--target", required=True, metavar="COLUMN", help="What to forecast, as voc_t.")
@click.option("--drivers", default="", metavar="A,B", help="Columns that drive it, as population,gdp.")
@click.option("--until", type=int, required=True, metavar="YEAR", help="The last year to forecast.")
@click.option("-o", "--output", type=FOLDER, required=True, help="Folder for the tables and report.html.")
@click.option("--scenarios", type=INPUT_FILE, help="Growth rates of the drivers, in TOML.")
@click.option("--map", "outlines", type=INPUT_FILE, help="The regions' outlines, in GeoJSON.")
@click.option("--method", type=click.Choice(_METHODS.split()), default="auto", show_default=True)
@click.option("--last-year", type=int, metavar="YEAR", help="Ignore the target after this year.")
@click.option(
    "--lag", type=click.IntRange(1, 5), default=1, show_default=True, help="Years, for Granger and Johansen."
)
@click.option("--ridge-k", type=click.FloatRange(0, 100), help="STIRPAT's K.  [default: cross-validated]")
@click.option(
    "--markov-states",
    type=click.IntRange(2, 10),
    default=3,
    show_default=True,
    help="Bands of relative error.",
)
@click.option("--grey-residuals", is_flag=True, help="Correct each grey model by a GM(1,1) of its residuals.")
@table_options
def forecast(output: Path, **options: Any) -> None:
    """Forecast a yearly panel of region, year and columns of numbers.

    Rows whose target is empty give the future drivers of the scenario named "given".
    """
    from vocsense_training.outlook.study import Study, run_study

    result = run_study(Study(**options), output)
    for line in result.summary():
        click.echo(line)
    click.echo(f"Wrote {output / 'report.html'} and its tables.")
