"""A site as the estimator sees it: boxes, equipment and fence, in metres."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import fclusterdata
from scipy.spatial import ConvexHull

from vocsense_analysis.projection import Floats, Projection

INLET_M = 2.0  # a box's height, where none is given
_ONE_SITE_M = 2000  # boxes that are linked by such steps share a wind
_MARGIN = 0.05  # of the site's size: an assumed fence lies so far beyond the boxes
_LEAST_MARGIN_M = 5.0


class Spot(NamedTuple):
    """A box, or a piece of equipment."""

    name: str
    latitude: float
    longitude: float
    height: float | None = None  # metres above the ground
    radius: float = 0.0  # metres: a leak may be anywhere so far from the middle


type Ring = Sequence[tuple[float, float]]  # longitude and latitude


@dataclass(frozen=True)
class Layout:
    boxes: tuple[Spot, ...]
    equipment: tuple[Spot, ...] = ()
    fence_degrees: Ring = ()  # without one, the site is what the boxes and the equipment enclose

    @classmethod
    def apart(
        cls, boxes: Sequence[Spot], equipment: Sequence[Spot] = (), fences: Sequence[Ring] = ()
    ) -> list[Self]:
        """One for each group of boxes that share a wind, with the equipment and the fence near it."""
        if not boxes:
            return []
        whole = cls(tuple(boxes))
        groups = fclusterdata(whole.points, _ONE_SITE_M, "distance") if len(boxes) > 1 else np.ones(1, int)

        def group_of(points: Floats) -> int:
            metres = np.linalg.norm(points[:, None] - whole.points, axis=2).min(axis=0)
            return int(groups[metres.argmin()]) if metres.min() <= _ONE_SITE_M else 0

        owners = [group_of(whole.metres([one])) for one in equipment]
        fenced = {group_of(whole.ring_metres(ring)): ring for ring in fences}
        return [
            cls(
                tuple(box for box, own in zip(boxes, groups, strict=True) if own == group),
                tuple(one for one, own in zip(equipment, owners, strict=True) if own == group),
                fenced.get(group, ()),
            )
            for group in dict.fromkeys(groups.tolist())
        ]

    @cached_property
    def names(self) -> list[str]:
        return [box.name for box in self.boxes]

    @cached_property
    def projection(self) -> Projection:
        return Projection.around([box.latitude for box in self.boxes], [box.longitude for box in self.boxes])

    @cached_property
    def points(self) -> Floats:
        return self.metres(self.boxes)

    @cached_property
    def heights(self) -> Floats:
        return np.array([INLET_M if box.height is None else box.height for box in self.boxes])

    @cached_property
    def fence(self) -> Floats:
        """Its corners, in order."""
        if self.fence_degrees:
            return self.ring_metres(self.fence_degrees)
        points = np.vstack([self.points, self.metres(self.equipment)])
        reach = np.r_[np.zeros(len(self.boxes)), [one.radius for one in self.equipment]]
        reach += max(_MARGIN * np.ptp(points, axis=0).max(), _LEAST_MARGIN_M)
        return hull(points[:, None] + reach[:, None, None] * on_circle(np.arange(0, 360.0, 15)))

    def metres(self, spots: Sequence[Spot]) -> Floats:
        return self.projection.to_metres([one.latitude for one in spots], [one.longitude for one in spots])

    def ring_metres(self, ring: Ring) -> Floats:
        longitudes, latitudes = np.transpose(ring)
        return self.projection.to_metres(latitudes, longitudes)

    def is_inside(self, points: Floats) -> NDArray[np.bool_]:
        """By the number of the fence's sides that lie due east."""
        inside = np.zeros(len(points), bool)
        east, north = points.T
        for (x0, y0), (x1, y1) in zip(self.fence, np.roll(self.fence, 1, axis=0), strict=True):
            if y0 != y1:
                inside ^= ((y0 > north) != (y1 > north)) & (east < x0 + (north - y0) * (x1 - x0) / (y1 - y0))
        return inside


def on_circle(bearings: Floats) -> Floats:
    """Points at 1 m, by degrees clockwise from north."""
    return np.stack([np.sin(np.radians(bearings)), np.cos(np.radians(bearings))], axis=-1)


def hull(points: Floats) -> Floats:
    """The corners of the convex outline, in order."""
    points = points.reshape(-1, 2)
    return points[ConvexHull(points).vertices]
