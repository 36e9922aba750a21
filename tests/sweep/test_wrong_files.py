"""Every path of every command, given what it cannot use: one sentence, its status, and nothing written."""

import shlex
import shutil
from pathlib import Path

import pytest

from support.commands.jobs import COMMANDS, JOBS
from tests.sweep.trials import SPOILS, assert_none, copy_of, path_parameters, paths_of, refusal_fault, run

KINDS = [
    *("readings.csv", "stations.csv", "panel.csv", "voc.onnx", "pm25.onnx"),
    *("backup.tar.gz", "enrolment.json", "scenarios.toml", "regions.geojson"),
]
# A file of the same kind is not a wrong one.
KIND_OF = dict.fromkeys(
    ["sensor.csv", "reference.csv", "weather.csv", "pid.csv", "minutes.csv"], "readings.csv"
)
KIND_OF |= {"plant.geojson": "regions.geojson", "no2.onnx": "voc.onnx", "forecaster.onnx": "pm25.onnx"}
PATHS = [
    pytest.param(job, param, at, id=f"{job.name}: {param.name}")
    for job in JOBS
    if job.command in COMMANDS
    for param, at in paths_of(job, shlex.split(job.line))
]


def test_no_command_and_no_path_is_left_out():
    assert set(COMMANDS) <= {job.command for job in JOBS}
    tried = {(case.values[0].command, case.values[1].name) for case in PATHS}
    assert tried == {(command, param.name) for command in COMMANDS for param in path_parameters(command)}


def wrong_inputs(workspace, right, takes_folders):
    yield "missing", "absent.csv", 2
    Path("folder").mkdir()
    yield "a folder", "folder", 1 if takes_folders else 2
    for how, spoil in SPOILS.items():
        Path(f"spoilt-{right}").write_bytes(spoil(Path(right).read_bytes()))
        yield how, f"spoilt-{right}", 1
    for kind in KINDS:
        if kind != KIND_OF.get(right, right):
            workspace.make(kind)
            yield kind, shutil.copy(workspace.folder / kind, f"other-{kind}"), 1


def wrong_folders(param, right):
    Path("file").write_text("kept")
    yield "a file", "file", 2
    yield "under a file", "file/folder", 2 if param.type.exists else 1
    if Path(right).is_dir():
        yield "missing", "absent", 2 if param.type.exists else 1
        Path("folder").mkdir()
        yield "empty", "folder", 1


def wrong_outputs(param, words):
    yield "in no folder", "absent/new.csv", 1
    if not param.type.dir_okay:
        Path("folder").mkdir()
        yield "a folder", "folder", 2
    for word in words:
        if Path(word).is_file():
            yield f"over {word}", word, 1


@pytest.fixture(scope="module")
def running_box(workspace):
    with workspace.running_box():
        yield workspace.folder / "box"


@pytest.mark.parametrize(("job", "param", "at"), PATHS)
def test_a_wrong_path_is_refused(workspace, request, job, param, at):
    words = workspace.words(job.line)
    right, faults = words[at], {}
    with copy_of(workspace, words):
        if job.needs_daemon and right != "box":
            words[words.index("box")] = str(request.getfixturevalue("running_box"))
        if job.before == "gateway init new":
            run(job.before)
        if not param.type.file_okay:
            cases = wrong_folders(param, right)
        elif param.type.exists:
            cases = wrong_inputs(workspace, right, param.type.dir_okay)
        else:
            cases = wrong_outputs(param, words)
        for how, wrong, status in cases:
            faults[how] = refusal_fault([*words[:at], wrong, *words[at + 1 :]], status, wrong.split("/")[0])
    assert_none(faults)
