"""Paging, through the daemon and mosquitto. Only the PID's month is real: all other air is made up."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks.alarms import floods, real_month, screening
from support import alarm_sequences, servers
from support.alarm_oracle import Broken
from support.daemon_plant import daemon_plant
from support.figure import Figure
from support.leak_situations import PAGING, QUIET
from support.outages import OUTAGES
from support.plant import LEVEL, Plant
from vocsense_gateway.site import Site

_AT_ONCE = 8  # situations, which mostly wait
_FIRST_SEED = 20_000  # development used lower ones


def _failure(folder, situation, levels):
    with daemon_plant(Path(tempfile.mkdtemp(dir=folder)), levels) as site:
        try:
            situation(site)
        except (AssertionError, TimeoutError) as error:
            return repr(error)
    return ""


def situations(folder):
    outages = {name: (situation, [LEVEL]) for name, situation in OUTAGES.items()}
    for title, listed in (
        ("that page", PAGING),
        ("that stay quiet", QUIET),
        ("of failure that are told", outages),
    ):
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            failures = list(threads.map(lambda entry: _failure(folder, *entry), listed.values()))
        for name, failure in zip(listed, failures, strict=True):
            print(f"  {'FAILED' if failure else 'ok':7}{name} {failure}")
        yield Figure(f"Situations {title}, of {len(listed)}", failures.count(""), least=len(listed))


def sequences(folder):
    def on_store(seed):
        site = Site.create(folder / f"sequence-{seed}", alarms=alarm_sequences.ALARMS)
        return alarm_sequences.OnStore(Plant(site))

    for name, count, make in (
        ("the rules alone", 5000, lambda _: alarm_sequences.RulesAlone()),
        ("the store", 40, on_store),
    ):
        broken = 0
        for seed in range(_FIRST_SEED, _FIRST_SEED + count):
            try:
                alarm_sequences.play(seed, make(seed))
            except Broken as error:
                print(f"  Seed {seed}: {error}")
                broken += 1
        yield Figure(f"Of {count} random three hours on {name}, the oracle objects to", broken, most=0)
    for rule in alarm_sequences.BROKEN_RULES:
        taken = alarm_sequences.sequences_to_catch(rule, 1000)
        yield Figure(f"Sequences to catch: {rule}", taken or float("inf"), most=1000)


def delays(folder):
    for kind in floods.FLOODS:
        times = floods.seconds_to_page(Path(tempfile.mkdtemp(dir=folder)), kind)
        yield Figure(f"Slowest page in s, beside a flood of {kind}", max(times), most=1)
    yield Figure("Screening at ingest, 10,000 boxes: µs of CPU a reading", screening.screening_microseconds())


def month(folder):
    data = Path(os.environ.get("VOCSENSE_DATA", "../shared/data"))
    if not (data / "pid/ivey").is_dir():
        raise click.ClickException(f"{data} has no pid/ivey: set VOCSENSE_DATA.")
    for how, outcome in real_month.outcomes(folder, data):
        print(
            f"  Levels paged on {', '.join(outcome.leak_days)}", *outcome.in_gaps, *outcome.others, sep="\n  "
        )
        plumes = len({"2021-02-23", "2021-03-03"} & set(outcome.leak_days))
        yield Figure(f"The real month, {how}: its two plumes that page", plumes, least=2)
        yield Figure("  health incidents in its real gaps", len(outcome.in_gaps))
        yield Figure("  other health incidents", len(outcome.others), most=0)


_PARTS = {part.__name__: part for part in (situations, sequences, delays, month)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(_PARTS))
def main(parts):
    if not servers.find_program("mosquitto"):
        raise click.ClickException("This needs mosquitto.")
    met = True
    with tempfile.TemporaryDirectory() as folder:
        for name in parts or _PARTS:
            for figure in _PARTS[name](Path(folder)):
                print(figure, flush=True)
                met &= figure.met
    sys.exit(not met)


if __name__ == "__main__":
    main()
