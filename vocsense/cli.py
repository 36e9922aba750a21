"""The root of the `vocsense` command."""

import atexit
import gc

import click

from vocsense_core import __version__
from vocsense_core.commands import LazyGroup


@click.group(
    cls=LazyGroup,
    lazy={
        "demo": "vocsense.demo.cli:demo",
        "edge": "vocsense_edge.cli:edge",
        "gateway": "vocsense_gateway.cli:gateway",
        "calibrator": "vocsense_training.calibration.cli:calibrator",
        "forecaster": "vocsense_training.forecast.cli:forecaster",
        "leaks": "vocsense_analysis.leaks.cli:leaks",
        "outlook": "vocsense_training.outlook.cli:outlook",
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(__version__, prog_name="vocsense")
def main() -> None:
    """An open VOC monitoring network: field boxes, calibration, a gateway, forecasts and alarms."""
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit takes a quarter of a short command
