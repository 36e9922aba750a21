"""Running a command on spoilt copies of a workspace's files."""

import random
import re
import shutil
import tempfile
from contextlib import chdir, contextmanager
from pathlib import Path

import click
from click.testing import CliRunner

from support.commands.jobs import COMMANDS
from support.commands.workspace import PASSWORD
from vocsense.cli import main


def path_parameters(command):
    return [param for param in COMMANDS[command].params if isinstance(param.type, click.Path | click.File)]


def paths_of(job, words):
    """Each parameter that the job gives a path, and that path's place among `words`."""
    skip = len(job.command.split())
    # Each word is tagged with its place, since one file may be given twice.
    tagged = [word if word.startswith("-") else f"{at} {word}" for at, word in enumerate(words)][skip:]
    command = COMMANDS[job.command]
    given = command.make_parser(click.Context(command)).parse_args(tagged)[0]
    for param in path_parameters(job.command):
        value = given.get(param.name)
        if isinstance(value := value[0] if isinstance(value, list) else value, str):
            yield param, int(value.split()[0])


@contextmanager
def copy_of(workspace, words):
    """A working folder that holds the files which `words` name."""
    with tempfile.TemporaryDirectory() as name, chdir(name):
        for word in set(words):
            source = workspace.folder / word
            if source.is_dir():
                shutil.copytree(source, word, ignore=shutil.ignore_patterns("*.sock"))
            elif source.is_file():
                shutil.copy(source, word)
        yield


def run(line):
    result = CliRunner().invoke(main, line, input=PASSWORD, catch_exceptions=False)
    assert result.exit_code == 0, result.output


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refusal_fault(words, status, *named):
    """What is wrong with the way that the command refuses `words`, or None."""
    before = contents()
    result = CliRunner().invoke(main, words, input=PASSWORD)
    last = result.stderr.strip().rpartition("\n")[2]
    if not isinstance(result.exception, SystemExit):
        return f"no refusal, but {result.exception!r}: {result.output[-200:]}"
    if result.exit_code != status:
        return f"status {result.exit_code}: {last}"
    if not re.fullmatch(r"Error: [^\x00-\x1f]{10,400}\.", last):
        return f"not one sentence: {result.stderr}"
    if not any(name in result.output for name in named):
        return f"{named[0]} is not named: {last}"
    if changed := dict(before.items() ^ contents().items()):
        return f"it changed {list(map(str, changed))}: {last}"
    return None


def assert_none(faults):
    found = [f"{how}: {fault}" for how, fault in faults.items() if fault]
    assert not found, "\n".join(found)


def cut_short(data):
    """A few characters into a row or a key, as a cut between two cannot be seen."""
    starts = [found.end() for found in re.finditer(rb"\n[^#\n]{2}", data)] if b"\0" not in data else []
    return data[: starts[len(starts) // 2] if starts else len(data) // 2]


def noise(data):
    return random.Random(1).randbytes(min(len(data), 20_000))


SPOILS = {"empty": lambda _: b"", "cut short": cut_short, "noise": noise}
