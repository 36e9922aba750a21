"""Which rises are which leak's, and where a leak should have shown."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from vocsense_analysis.leaks import dispersion
from vocsense_analysis.leaks.estimate import Estimate, Plume
from vocsense_analysis.leaks.layout import Layout
from vocsense_analysis.leaks.rises import SPAN_S, Rises, evidence, passages
from vocsense_analysis.sources.series import Floats

type Mask = NDArray[np.bool_]

_WIDER = 1.8  # than the fitted plume: a rise within that may be the leak's
_MOST = 10  # times what the wider plume gives: a larger rise is not
_FAINT = 0.2  # of what the plume gives: a smaller rise is no sign that the leak goes on
_SIGHTING = 1.5  # of `evidence`, which noise does not reach
_CLEARLY = 3  # times the detection limit
_FEW_PASSAGES = 20  # are added to those seen, so that a handful is no large share
_LEAST_S = 600
_SECTOR = 20  # degrees on each side of a bearing


class Attribution:
    """All tables have times down and boxes across, and are in the quantity's unit."""

    def __init__(self, layout: Layout, found: Rises) -> None:
        self._layout, self._found, self._air = layout, found, found.rows.air
        self._plumes: dict[Plume, Floats] = {}

    def modelled(self, plume: Plume | None, start_s: float = 0) -> Floats:
        if plume is None:
            return np.zeros(self._found.excess.shape)
        if plume not in self._plumes:
            layout = self._layout
            ug_m3 = dispersion.predicted(self._air, plume, layout.projection, layout.points, layout.heights)
            self._plumes[plume] = np.nan_to_num(ug_m3) / self._found.rows.ug_m3[:, None]
        return self._plumes[plume] * self._since(start_s)

    def stray(self, leaks: Sequence[Estimate]) -> Rises:
        """The rises that are none of these leaks'."""
        return self._without(np.any([self._reach(leak) for leak in leaks], axis=0))

    def own(self, leak: Estimate, leaks: Sequence[Estimate]) -> Rises:
        """The rises, less those that are more likely another leak's."""
        theirs = np.zeros(self._found.excess.shape, bool)
        for other in (other for other in leaks if other.leak != leak.leak):
            theirs |= self._reach(other) & (self._wide(other) > self._wide(leak) / 2)
            theirs |= self._found.above & ~self._reach(leak) & np.isin(self._layout.names, other.boxes)
        return self._without(theirs)

    def sightings(self, leak: Estimate, own: Rises) -> Mask:
        usual = self.modelled(leak.plume) if leak.plume else leak.peak / 4
        excess = np.where(self._reach(leak) & (own.excess > _FAINT * usual), own.excess, 0)
        enough = evidence(excess, own.limit, self._air.step_s).sum(axis=1, keepdims=True) >= _SIGHTING
        return passages(own.excess, own.limit) & (excess > 0) & enough

    def should_show(self, leak: Estimate, own: Rises) -> Mask:
        """The rows in which a working box lay as well in its plume as those that saw it."""
        air, working = self._air, np.isfinite(own.excess)
        if leak.plume:
            limits = self.modelled(leak.plume) / own.limit
            seen = limits[self.sightings(leak, own) & air.is_moving[:, None]]
            clearly = min(np.median(seen), _CLEARLY) if len(seen) else _CLEARLY
            return (working & (limits >= clearly)).any(axis=1) & air.is_moving
        working = working[:, np.isin(self._layout.names, leak.boxes[:1])].any(axis=1)
        if leak.bearing is None:
            return working & (air.time_s > leak.seen_s + SPAN_S)
        return (
            working & air.is_moving & (np.abs(dispersion.turned(air.wind.direction - leak.bearing)) < _SECTOR)
        )

    def shares(self, leak: Estimate, own: Rises) -> tuple[float, float]:
        """What boxes in the plume saw over what it gives, before the last half hour and in it.

        NaN where they were in it for under ten minutes.
        """
        air, modelled = self._air, self.modelled(leak.plume, leak.start_s)
        within = air.is_moving[:, None] & np.isfinite(own.excess) & (modelled > own.limit)
        within &= modelled > _FAINT * np.quantile(modelled, 0.95, axis=0)
        lately = self._since(air.time_s[-1] - SPAN_S)
        before, after = (
            float(own.excess[rows].sum() / modelled[rows].sum())
            if rows.any(axis=1).sum() * air.step_s >= _LEAST_S
            else np.nan
            for rows in (within & ~lately, within & lately)
        )
        return before, after

    def misfit(self, modelled: Floats) -> float:
        """On logarithms, so that a small leak counts beside a large one."""
        found = self._found
        logs = np.log1p(np.maximum([found.excess, modelled], 0) / found.limit / 2)
        return float(np.nansum((logs[0] - logs[1])[self._air.is_moving] ** 2))

    def unexplained(self, leaks: Sequence[Estimate]) -> float:
        """The share of the passages that are well above what these leaks give."""
        found = self._found
        gas = sum(np.maximum(self.modelled(leak.plume, leak.start_s), self._wide(leak)) for leak in leaks)
        counted = self._since(min(leak.start_s for leak in leaks)) & self._air.is_moving[:, None]
        every, rest = (passages(excess, 2 * found.limit) for excess in (found.excess, found.excess - 3 * gas))
        return float((rest & counted).sum() / ((every & counted).sum() + _FEW_PASSAGES))

    def _wide(self, leak: Estimate) -> Floats:
        return self.modelled(
            leak.plume and replace(leak.plume, spread=leak.plume.spread * _WIDER), leak.start_s
        )

    def _reach(self, leak: Estimate) -> Mask:
        """Where a rise may be this leak's. Without a plume, or a wind to carry it, that is anywhere."""
        anywhere = ~self._air.is_moving[:, None] | (leak.plume is None)
        within = _MOST * self._wide(leak) > np.fmax(self._found.limit, self._found.excess)
        return (anywhere | within) & self._since(leak.start_s) & ~self._since(leak.end_s or np.inf)

    def _since(self, start_s: float) -> Mask:
        return (self._air.time_s >= start_s)[:, None]

    def _without(self, theirs: Mask) -> Rises:
        return replace(self._found, excess=np.where(theirs, np.nan, self._found.excess))
