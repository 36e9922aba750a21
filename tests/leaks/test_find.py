import json

import pandas as pd
import pytest

from support.simulated import leak_files
from vocsense_analysis.leaks.listings import read_spots, spots_of_outlines
from vocsense_analysis.outlines import collection, feature
from vocsense_core.errors import VocsenseError

FIXED = "issued,leak,start,end,latitude,longitude,radius,equipment,rate,rate_lower90,rate_upper90"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("leak")
    leak_files.write(folder, 2, 1)
    return folder


@pytest.fixture
def find(vocsense, folder, tmp_path):
    def run(*more, change=None, status=0, quantity="voc"):
        readings, output = folder / "minutes.csv", tmp_path / "out.csv"
        if change:
            change(pd.read_csv(readings)).to_csv(readings := tmp_path / "changed.csv", index=False)
        files = "--readings", readings, "--stations", folder / "boxes.csv", "-o", output
        said = vocsense("leaks", "find", *files, "--quantity", quantity, *more, status=status).stderr
        return said, None if status else pd.read_csv(output)

    return run


@pytest.mark.parametrize(
    ("option", "name"), [("--equipment", "equipment.csv"), ("--outlines", "plant.geojson")]
)
def test_the_leaking_tank_is_named(find, folder, tmp_path, option, name):
    said, table = find(option, folder / name, "--report", tmp_path / "r.html", "--zone", "Asia/Kolkata")
    assert ",".join(table.columns).startswith(FIXED) and table["end"].isna().all()
    assert table["equipment"].iloc[-1] == leak_files.LEAKING and table["start"][0].endswith("+05:30")
    assert f"{leak_files.LEAKING} has been leaking about" in said and "as isobutylene since 06:" in said
    assert said.splitlines()[-2].removeprefix("1. ") in (tmp_path / "r.html").read_text()


def test_other_units_and_another_order_give_the_same_leak(find):
    def other(table):
        table["voc (ppm)"], table["wind_speed (km/h)"] = (
            table.pop("voc (ppb)") / 1000,
            table.pop("wind_speed (m/s)") * 3.6,
        )
        return table.sample(frac=1, random_state=0)

    clean, changed = (find(change=change)[1].iloc[-1] for change in (None, other))
    assert changed["rate"] == pytest.approx(clean["rate"], rel=0.02) and changed["start"] == clean["start"]


def test_calibration_gas_in_an_export_is_no_leak(find):
    said, table = find(
        change=lambda t: t.assign(voc_flags=(t["voc (ppb)"] > 60).map({True: "calibrating", False: ""}))
    )
    assert table.empty and "No leaks found." in said


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t.rename(columns={"voc (ppb)": "voc"}), "needs the unit of voc"),
        (lambda t: t.rename(columns={"voc (ppb)": "voc (mV)"}), "voc in mV cannot be converted"),
        (lambda t: t.drop(columns="voc (ppb)"), "no voc. They have wind_speed"),
        (lambda t: t.replace({"box-3": "BOX-3"}), "spell them alike"),
        (lambda t: t.replace({"box-3": "gate"}), "no place for gate"),
        (lambda t: t[t["time"].str[14:16].isin(["00", "30"])], "a row every 30 minutes"),
        (lambda t: t.replace({t["time"][0]: "2015-06-16T00:00:00+00:00"}), "at most 400 days"),
    ],
)
def test_what_cannot_be_used_is_named(find, change, words):
    assert words in find(change=change, status=1)[0]


def test_a_real_release_is_named_and_weighed(vocsense, data, tmp_path):
    """Separator.East released 0.675 kg/h of methane from 21:50."""
    metec = data / "releases/metec"
    table = pd.read_csv(metec / "readings.csv.gz")
    table[table["time"].between("2022-05-09T20", "2022-05-10T00")].to_csv(tmp_path / "r.csv", index=False)
    files = (
        "--stations",
        metec / "stations.csv",
        "--equipment",
        metec / "equipment.csv",
        "-o",
        tmp_path / "o.csv",
    )
    vocsense("leaks", "find", "--readings", tmp_path / "r.csv", "--quantity", "Methane", *files)
    rows = pd.read_csv(tmp_path / "o.csv")
    last = rows.iloc[-1]
    assert rows["issued"][0] < "2022-05-09T22" and (last["leak"], last["equipment"]) == (1, "Separator.East")
    assert last["rate_lower90"] < 0.675 < last["rate_upper90"] < 5 * last["rate_lower90"]


def square(east, north, side, **properties):
    corners = [[east + x * side, north + y * side] for x, y in ((0, 0), (1, 0), (1, 1), (0, 1), (0, 0))]
    return feature("Polygon", [corners], properties)


def test_outlines_give_the_fence_and_the_equipment():
    shapes = [
        square(4, 52, 0.01, name="Terminal"),
        square(4.001, 52.001, 0.004, name="Tank farm"),
        square(4.002, 52.002, 0.0005, name="Tank 1", height="12 m"),
        feature("Point", [4.008, 52.008], {"name": "Pump"}),
        feature("LineString", [[4, 52], [4.01, 52.01]], {"name": "Road"}),
    ]
    (tank, pump), (fence,) = spots_of_outlines(json.loads(json.dumps(collection(shapes))))
    assert (tank.name, tank.height, round(tank.radius), pump.name, pump.height) == (
        "Tank 1",
        12,
        33,
        "Pump",
        None,
    )
    assert fence[2] == (4.01, 52.01)
    with pytest.raises(VocsenseError, match="height of 'T' is '40 ft'"):
        spots_of_outlines(collection([square(4, 52, 0.001, name="T", height="40 ft")]))


@pytest.mark.parametrize(
    ("header", "height", "words"), [("Height (m)", 1580, "above the ground"), ("height (ft)", 9, "metres")]
)
def test_a_height_that_is_not_metres_above_the_ground_is_refused(tmp_path, header, height, words):
    (tmp_path / "e.csv").write_text(f"equipment,latitude,longitude,{header}\nTank,40,-105,{height}\n")
    with pytest.raises(VocsenseError, match=words):
        read_spots(tmp_path / "e.csv", "equipment")
