"""`vocsense gateway deploy`."""

from pathlib import Path

import click

from vocsense_core.commands import INPUT_FILE, note
from vocsense_gateway.cli.options import opened, site_argument, who


@click.command()
@site_argument
@click.argument("model_file", metavar="[MODEL]", type=INPUT_FILE, required=False)
@click.option("--withdraw", metavar="QUANTITY", help="Go back to the persistence forecast for this quantity.")
def deploy(folder: Path, model_file: Path | None, withdraw: str | None) -> None:
    """Put a trained forecaster in force. A running gateway takes it up within seconds."""
    if (model_file is None) == (withdraw is None):
        raise click.UsageError("Give either a MODEL or --withdraw QUANTITY.")

    from vocsense_analysis.tables import column_name
    from vocsense_gateway.forecasts import models

    with opened(folder) as (site, store):
        if withdraw is not None:
            quantity = column_name(withdraw)
            models.withdraw(store, quantity, who())
            click.echo(f"{quantity} is forecast by persistence again.")
        if model_file is not None:
            model, data = models.read_checked(site, store, model_file)
            copy = models.deploy(site, store, model, data, who())
            for text in models.deployment_notes(store, model):
                note(text)
            click.echo(f"{model.quantity} is now forecast by {model.method} {model.id}. A copy is in {copy}.")
