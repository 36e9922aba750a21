"""`make bench-all`: each command in a process of its own, start-up included; then each route and page."""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path

import click

from benchmarks.all import routes
from support.commands.costs import Cost, misses
from support.commands.jobs import COMMANDS, JOBS, Job
from support.commands.workspace import PASSWORD, SIZES, Workspace
from support.servers import VOCSENSE
from vocsense_gateway.runtime.broker import EmbeddedBroker

_STOPWATCH = [sys.executable, "-IS", str(Path(__file__).with_name("stopwatch.py"))]
_ROUTES = "routes"
_WIDTH = 46


def timed(job: Job, workspace: Workspace) -> Cost:
    if job.before:
        workspace.run(job.before)
    command = [*_STOPWATCH, job.ready, *VOCSENSE, *workspace.words(job.line)]
    done = subprocess.run(command, cwd=workspace.folder, input=PASSWORD, capture_output=True, text=True)
    status, output, cost = json.loads(done.stdout)
    for made in workspace.folder.glob("new*"):
        shutil.rmtree(made) if made.is_dir() else made.unlink()
    return Cost(*cost)._replace(failure=f"{workspace.size.name} failed: {output[-300:]}" if status else "")


def costs_of(job: Job, workspaces: Sequence[Workspace]) -> list[Cost]:
    if job.grows:
        return [timed(job, workspace) for workspace in workspaces]
    with workspaces[0].running_box() if job.needs_daemon else nullcontext():
        tries = sorted(timed(job, workspaces[0]) for _ in range(5 if job.limit_s else 1))
    return [tries[len(tries) // 2]]


def show(name: str, costs: Sequence[Cost], limit_s: float | None = None) -> bool:
    missed = misses(costs, limit_s)
    verdict = f"  MISSED: {', '.join(missed)}" if missed else ""
    print(f"{name:<{_WIDTH}}{' |'.join(map(str, costs))}{verdict}".rstrip(), flush=True)
    return not missed


@click.command()
@click.argument("names", nargs=-1)
@click.option("--sizes", type=click.IntRange(1, 3), default=3, help="Stop at the small or the usual size.")
def main(names: tuple[str, ...], sizes: int) -> None:
    """NAMES are parts of commands' names, such as export or "edge status"; `routes` is routes and pages."""
    if untimed := COMMANDS.keys() - {job.command for job in JOBS}:
        raise click.ClickException(f"No job runs {', '.join(sorted(untimed))}.")
    if unknown := [name for name in names if not any(name in job.name for job in [*JOBS, Job(_ROUTES)])]:
        raise click.UsageError(f"No job's name has {unknown[0]!r} in it.")
    for size in SIZES[:sizes]:
        print(size)
    print(f"\n{'':<{_WIDTH}}{' |'.join(f'{size.name:>21}' for size in SIZES[:sizes])}")
    print(f"{'':<{_WIDTH}}{' |'.join(['      s   CPU s    MB'] * sizes)}", flush=True)
    met = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = EmbeddedBroker("127.0.0.1", 0)
        stack.callback(broker.stop)
        workspaces = [Workspace(folder / size.name, size, broker.port) for size in SIZES[:sizes]]
        jobs = [job for job in JOBS if not names or any(name in job.name for name in names)]
        # Routines take no CPU while they wait for their gas, so they go on beside the rest.
        beside, bench = (
            stack.enter_context(ThreadPoolExecutor(1)),
            Workspace(folder / "gas", SIZES[0], broker.port),
        )
        routines = {job: beside.submit(costs_of, job, [bench]) for job in jobs if "--gas-command" in job.line}
        if not names or any(name in _ROUTES for name in names):
            # First, while the simulated readings are fresh and no command has flagged them.
            met += [show(name, costs) for name, costs in routes.costs(workspaces).items()]
        met += [show(job.name, costs_of(job, workspaces), job.limit_s) for job in jobs if job not in routines]
        met += [show(job.name, costs.result()) for job, costs in routines.items()]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
