"""The places at which a leak is looked for, and how likely each is before any reading."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis.leaks.layout import Layout, on_circle
from vocsense_analysis.projection import Floats

ELSEWHERE = -1  # in place of an index of equipment
_ACROSS = 22  # cells over the site's longer side
_BEYOND = 3  # cells past it on each side; rings of growing cells follow
_RINGS = 9
_RING_RATIO = 1.3
_OUTSIDE = 0.1  # the share of leaks expected from beyond the fence
_UNLISTED = 0.1  # and, of the rest, from no listed equipment
_HEIGHTS = np.array([1.0, 3.0, 6.0])  # metres, where none is known
_HEIGHT_SHARES = np.array([0.5, 0.75, 1.0])  # of an equipment's height: its wake draws a plume down
_EQUIPMENT_M = 3.0  # a listed place is so far from the leak itself, as a standard deviation
_THIRDS = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), axis=-1).reshape(-1, 2) / 3


@dataclass(frozen=True, slots=True)
class Candidates:
    """Square cells."""

    points: Floats
    sides: Floats
    heights: Floats  # three for each
    prior: Floats
    owner: NDArray[np.intp]  # the index of its equipment

    @classmethod
    def ground(cls, layout: Layout, near: Floats) -> Self:
        """Over the part of the site that holds the points `near`, and far around it."""
        size, middle = np.ptp(near, axis=0).max(), (near.min(axis=0) + near.max(axis=0)) / 2
        cell, half = size / _ACROSS, _ACROSS / 2 + _BEYOND
        axis = np.arange(0.5 - half, half) * cell
        square = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
        radii = half * cell * _RING_RATIO ** (np.arange(_RINGS) + 0.5)
        rings = (radii[:, None, None] * on_circle(np.arange(0, 360, 7.5))).reshape(-1, 2)
        rings = rings[np.abs(rings).max(axis=1) > half * cell]
        ring_sides = np.hypot(*rings.T) * np.sqrt(np.log(_RING_RATIO) * np.radians(7.5))
        points = middle + np.vstack([square, rings])
        return cls._cells(layout, points, np.r_[np.full(len(square), cell), ring_sides])

    @classmethod
    def equipment(cls, layout: Layout) -> Self:
        """Seven points on each piece."""
        around = np.vstack([[0, 0], 1.5 * on_circle(np.arange(0, 360, 60.0))])
        sizes = np.hypot([one.radius / 2 for one in layout.equipment], _EQUIPMENT_M)
        points = (layout.metres(layout.equipment)[:, None] + sizes[:, None, None] * around).reshape(-1, 2)
        heights = [
            _HEIGHTS if one.height is None else one.height * _HEIGHT_SHARES for one in layout.equipment
        ]
        owner = np.repeat(np.arange(len(sizes)), len(around))
        prior = np.full(len(points), (1 - _OUTSIDE) * (1 - _UNLISTED) / len(points))
        return cls(points, 1.5 * sizes[owner], np.array(heights)[owner], prior, owner)

    def ninths(self, layout: Layout, cells: NDArray[np.intp]) -> Self:
        points = self.points[cells, None] + self.sides[cells, None, None] * _THIRDS
        return self._cells(layout, points.reshape(-1, 2), np.repeat(self.sides[cells] / 3, len(_THIRDS)))

    @classmethod
    def _cells(cls, layout: Layout, points: Floats, sides: Floats) -> Self:
        """Outside, each doubling of the distance is as likely as the last."""
        east, north = (layout.fence - layout.fence.mean(axis=0)).T
        area = max(abs(east @ np.roll(north, 1) - north @ np.roll(east, 1)) / 2, 1)
        on_site = (1 - _OUTSIDE) * (_UNLISTED if layout.equipment else 1) / area
        circle = np.maximum(np.pi * ((points - layout.fence.mean(axis=0)) ** 2).sum(axis=1), area)
        off_site = _OUTSIDE / (2 * circle * _RINGS * np.log(_RING_RATIO))
        prior = np.where(layout.is_inside(points), on_site, off_site) * sides**2
        return cls(points, sides, np.tile(_HEIGHTS, (len(points), 1)), prior, np.full(len(points), ELSEWHERE))
