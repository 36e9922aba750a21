"""Leaks, on real releases and simulated sites. Lower seeds served for development and the tests."""

import sys
from pathlib import Path

import click

from benchmarks.leaks import complaints, coverage, left_out, live, recordings, sites

_PARTS = {
    "releases": lambda data, _: recordings.releases(data),
    "month": lambda data, _: recordings.pid_month(data),
    "map": lambda data, _: left_out.figures(data),
    "live": lambda *_: live.figures(),
    "sites": sites.placing,
    "hard": sites.hard_cases,
    "complaints": lambda data, _: complaints.figures(data),
    "coverage": lambda data, _: coverage.figures(data),
}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
@click.option("--data", envvar="VOCSENSE_DATA", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--sites", "count", default=20, show_default=True)
@click.option("--first-seed", default=4000, show_default=True)
def main(parts, data, count, first_seed):
    met = True
    for name in parts or _PARTS:
        for figure in _PARTS[name](data.resolve(), range(first_seed, first_seed + count)):
            print(figure, flush=True)
            met &= figure.met
    sys.exit(not met)


main()
