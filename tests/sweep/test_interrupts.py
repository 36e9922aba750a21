"""Ctrl-C at the worst moments: as each file is about to take its place."""

import os
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.commands.jobs import JOBS
from tests.sweep.trials import contents, copy_of, run
from vocsense.cli import main

SLOW = (
    "demo",
    "forecaster train --horizons 2-4",
    "forecaster train --quick",
    "calibrator train --windows",
    "forecaster backtest --report",
)
WRITERS = [job for job in JOBS if " new" in job.line and not job.needs_daemon and job.name not in SLOW]


class Watch:
    """Sees every file that Python opens or renames."""

    folder, renames_left = None, 0

    def __call__(self, event, arguments):
        if self.folder is None or event not in ("open", "os.rename") or isinstance(arguments[0], int):
            return
        path = Path(os.fsdecode(arguments[0])).absolute()
        if not path.is_relative_to(self.folder):
            return
        if event == "os.rename":
            self.renames_left -= 1
            if self.renames_left == 0:
                raise KeyboardInterrupt
        elif arguments[2] & os.O_TRUNC and not is_draft(path.relative_to(self.folder)):
            self.written_in_place.append(path)


def is_draft(path):
    return any(part.startswith(".") for part in path.parts)


@pytest.fixture(scope="module")
def watch():
    sys.addaudithook(watch := Watch())  # a hook cannot be removed, so it idles without a folder
    return watch


@pytest.mark.parametrize("job", WRITERS, ids=lambda job: job.name)
def test_ctrl_c_leaves_no_part_of_a_file_and_the_command_can_be_given_again(workspace, watch, job):
    words, quick = workspace.words(job.line), job.line.startswith(("edge", "gateway"))
    for renames in range(1, 30 if quick else 2):
        with copy_of(workspace, words):
            if job.before:
                run(job.before)
            watch.folder, watch.renames_left, watch.written_in_place = Path.cwd(), renames, []
            try:
                result = CliRunner().invoke(main, words, catch_exceptions=False)
            finally:
                watch.folder = None
            assert not watch.written_in_place
            assert not list(filter(is_draft, contents()))
            if watch.renames_left > 0:
                assert result.exit_code == 0, result.output
                break
            assert (result.exit_code, result.stderr.split()[-1]) == (1, "Aborted!")
            if quick:
                run(words)
