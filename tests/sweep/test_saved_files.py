"""Configs, enrolment files and outlines as Windows and people save them."""

import subprocess
import sys
from pathlib import Path

import pytest

from vocsense_analysis.outlines import read_outlines
from vocsense_core.enrolment import read_enrolment
from vocsense_core.errors import VocsenseError
from vocsense_edge.config import load_config
from vocsense_edge.folder import BoxFolder
from vocsense_gateway.site import Site
from vocsense_training.outlook.scenarios import read_specs

READERS = {
    "box/box.toml": lambda path: load_config(BoxFolder(path.parent)),
    "secure/gateway.toml": lambda path: Site(path.parent).settings,
    "enrolment.json": read_enrolment,
    "regions.geojson": read_outlines,
    "scenarios.toml": read_specs,
}


@pytest.mark.parametrize("name", READERS)
def test_notepad_s_file_reads_the_same_and_powershell_s_is_named(workspace, tmp_path, name):
    workspace.make(name.partition("/")[0])
    clean, saved = workspace.folder / name, tmp_path / Path(name).name
    saved.write_text(clean.read_text().rstrip(), encoding="utf-8-sig", newline="\r\n")
    assert READERS[name](saved) == READERS[name](clean)
    saved.write_text(clean.read_text(), encoding="utf-16")
    with pytest.raises(VocsenseError, match="save it as UTF-8"):
        READERS[name](saved)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("name = “North”", "line 1, column 8.*left double quotation mark"),
        ("name\u00a0= 'North'", "no-break space"),
        ('web.outlines = "C:\\maps\\site.geojson"', "backslash in single quotes"),
        ("celsius = 20,5", "decimal point"),
        ('alarms.levels = [{ quantity = "VOC", level = 1, unit = "ppm" }]', "'VOC' as 'voc'"),
        ('forecast.quantities = ["PM2.5"]', "'PM2.5' as 'pm25'"),
    ],
)
def test_a_slip_in_a_config_is_named(tmp_path, line, words):
    (tmp_path / "gateway.toml").write_text(f"{line}\n")
    with pytest.raises(VocsenseError, match=words):
        Site(tmp_path)


def test_a_gas_is_known_in_any_letter_case(workspace, tmp_path):
    workspace.make("box")
    text = (workspace.folder / "box/box.toml").read_text()
    factors = set()
    for gas in ("butyl_acetate", "Butyl acetate"):
        (tmp_path / "box.toml").write_text(text.replace("pid = {", f'pid = {{ gas = "{gas}",'))
        factors.add(load_config(BoxFolder(tmp_path)).pid.factor)
    assert len(factors) == 1 and factors != {1}


def test_a_box_is_not_enrolled_under_another_spelling_of_a_name(vocsense, tmp_path):
    vocsense("gateway", "init", tmp_path)
    enroll = ["gateway", "enroll", tmp_path, "--latitude", 1, "--longitude", 2]
    vocsense(*enroll, "north", "-o", tmp_path / "1.json")
    assert "has a north" in vocsense(*enroll, "North", "-o", tmp_path / "2.json", status=1).stderr


def test_standard_output_that_is_appended_to_a_file_keeps_what_was_there(tmp_path):
    script = "from vocsense_core.files import *; write_whole(STANDARD_OUTPUT, 'new')"
    (tmp_path / "log").write_text("old ")
    with (tmp_path / "log").open("a") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    assert (tmp_path / "log").read_text() == "old new"
