import numpy as np
import pandas as pd
import pytest

from support.simulated.pid_zero import logged_table

TABLE = logged_table(1, seed=3)
VOC, CELSIUS = "voc (ppb)", "temperature (°C)"


@pytest.fixture
def zero(vocsense, tmp_path):
    def run(table, *options, status=0):
        table.to_csv(tmp_path / "in.csv", index=False)
        said = vocsense(
            "calibrator", "zero", tmp_path / "in.csv", "-o", tmp_path / "out.csv", *options, status=status
        )
        return said.stderr if status else pd.read_csv(tmp_path / "out.csv")

    return run


def test_each_row_gets_a_value_in_the_table_s_own_order(zero):
    out = zero(TABLE)
    assert list(out) == ["time", "value", "uncertainty", "flags", "zero"]
    assert out["value"].std() < 0.2 * TABLE[VOC].std()
    np.testing.assert_allclose(out["value"] + out["zero"], TABLE[VOC], atol=1e-3)
    assert zero(TABLE[::-1])[::-1].reset_index(drop=True).equals(out)
    as_read = zero(TABLE, "--uncorrected")
    assert as_read["value"].equals(TABLE[VOC]) and (as_read["value"].abs() < as_read["uncertainty"]).all()


@pytest.mark.parametrize(("unit", "scale"), [("ppm", 1e-3), ("ug/m3", 2.3325), ("ppb as benzene", 0.53)])
def test_other_units_give_the_same_in_that_unit(zero, unit, scale):
    other = TABLE.drop(columns=[VOC, CELSIUS])
    other = other.assign(
        **{f"voc ({unit})": scale * TABLE[VOC], "temperature (°F)": 1.8 * TABLE[CELSIUS] + 32}
    )
    columns = ["value", "uncertainty"]
    np.testing.assert_allclose(zero(other)[columns] / scale, zero(TABLE)[columns], atol=0.02)


def test_flags_are_kept_and_obeyed_and_a_missing_value_stays_missing(zero):
    gas = TABLE.index // 60 == 10
    table = TABLE.assign(**{VOC: TABLE[VOC].mask(gas, -80).mask(TABLE.index == 5)})
    out = zero(table.assign(flags=np.where(gas, "calibrating", "")).drop(columns="humidity (%)"))
    assert set(out["flags"][gas]) == {"missing_input calibrating"} and out["value"].isna().sum() == 1
    assert out["value"][~gas].abs().max() < 15


@pytest.mark.parametrize(
    ("table", "options", "words"),
    [
        (TABLE.rename(columns={VOC: "pid (ppb)"}), [], "no voc, only pid"),
        (TABLE.rename(columns={VOC: "voc"}), [], "--unit voc=ppb"),
        (TABLE.rename(columns={VOC: "voc (mV)"}), [], "mV cannot be converted"),
        (TABLE.assign(station=TABLE.index % 2), [], "--station"),
        (TABLE.assign(voc_calibration="0a1b2c3d+zero"), [], "--raw"),
        (TABLE, ["--pid", "big"], "not one of minipid2-ppb"),
    ],
)
def test_what_it_cannot_use_is_named(zero, table, options, words):
    assert words in zero(table, *options, status=1)
