import numpy as np
import pytest

from vocsense_analysis.leaks.coverage import smallest_seen
from vocsense_analysis.leaks.dispersion import Air, dilution
from vocsense_analysis.leaks.layout import Layout, Spot
from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.sources.series import Wind


def test_a_leak_is_seen_only_by_a_working_box_downwind_of_it():
    layout = Layout((Spot("box", 52.0, 4.0),))
    speed, value = np.full(60, 3.0), np.ones((60, 1))
    speed[40], speed[50], value[30] = 0.1, np.nan, np.nan
    air = Air.of(np.arange(60) * 60, 60, Wind(speed, np.full(60, 270.0)), 52, 4)
    west_and_east = np.array([[-200.0, 0], [200, 0]])
    rows, limit = Rows(value, air, np.full(60, 2.0)), np.full((60, 1), 10.0)
    west, east = smallest_seen(layout, rows, limit, layout.points + west_and_east).T
    assert west[20] * dilution(air, west_and_east, 2, 2)[20, 0] == pytest.approx(20)
    assert np.isinf(west[[30, 40, 50]]).all()
    assert np.isinf(east).all()
