"""Which leaks a layout would see, and which it would miss."""

import numpy as np
from numpy.typing import ArrayLike

from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.dispersion import DISTANCES, Air
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rows import Rows
from vocsense_analysis.sources.series import Floats

SOURCE_M = 2.0  # a leak's height, where none is given
_EDGE = 2.5  # standard deviations from a plume's axis; a real one has no Gaussian tail to rely on


def smallest_seen(
    layout: Layout, rows: Rows, limit: Floats, points: Floats, heights: ArrayLike = SOURCE_M
) -> Floats:
    """The smallest rate in kg/h that some working box would see above its detection `limit`.

    Times down, `points` across. Infinite where no box lies downwind, in a calm, and with no wind.
    """
    least = np.where(np.isfinite(rows.value), limit, np.nan) * rows.ug_m3[:, None]
    smallest = np.full((len(least), len(points)), np.inf)
    for box, height, needed in zip(layout.points, layout.heights, least.T, strict=True):
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            rates = needed[:, None] / downwind_dilution(rows.air, points - box, heights, height)
        smallest = np.fmin(smallest, rates)
    return smallest


def downwind_dilution(air: Air, offsets: Floats, source_height: ArrayLike, box_height: ArrayLike) -> Floats:
    """As `dispersion.dilution`, but 0 beyond the plume's edge, in a calm, and with no wind."""
    metres, bearing = dispersion.polar(offsets)
    nearest = np.abs(np.log(metres[:, None] / DISTANCES)).argmin(axis=1)
    off_axis = np.abs(dispersion.turned(bearing - air.paths.bearing[:, nearest]))
    within = (off_axis <= _EDGE * air.paths.width[:, nearest]) & (air.wind.speed >= dispersion.CALM)[:, None]
    return np.where(within, dispersion.dilution(air, offsets, source_height, box_height), 0)
