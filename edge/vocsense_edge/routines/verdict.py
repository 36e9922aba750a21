"""Judges a routine's stable readings: as found, as left, pass or fail, and the new zero and span."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from vocsense_core.records import GasPoint
from vocsense_edge.measuring.gauges import Gauge, Scale, Weather

Outcome = Literal["passed", "failed", "refused", "aborted", "done"]

MOST_CHANGE = 0.3  # of the sensitivity at one span; more is likely to be the wrong cylinder
_PLAUSIBLE = (0.25, 10.0)  # times the datasheet's sensitivity, for a first span
_ZERO_ABOVE_AIR = 50  # zero limits: half the usual span gas


class Level(NamedTuple):
    mv: float
    weather: Weather


class Plateau(NamedTuple):
    applied: float
    first: Level  # sets the scale
    second: Level  # taken afterwards, to test it
    t90_s: float | None


class Rules(NamedTuple):
    zero_limit_ppb: float
    limit_share: float
    stable_s: float
    patience_s: float
    ambient_mv: float | None
    learnt_zero_ppb: float = 0.0

    def limit(self, applied: float) -> float:
        return max(self.zero_limit_ppb, self.limit_share * applied)


class Verdict(NamedTuple):
    outcome: Outcome
    note: str = ""
    points: tuple[GasPoint, ...] = ()
    scale: Scale | None = None  # to put in force
    mv_per_ppb: float | None = None  # as measured


def judge(kind: str, plateaus: Sequence[Plateau], gauge: Gauge, rules: Rules) -> Verdict:
    old = gauge.scale._replace(zero_mv=gauge.scale.zero_mv + rules.learnt_zero_ppb * gauge.scale.mv_per_ppb)
    adjusts = kind != "check"
    zeros = [p for p in plateaus if p.applied == 0]
    upscale = [p for p in plateaus if p.applied > 0]
    zero_mv = zeros[0].first.mv if zeros and adjusts else old.zero_mv
    measured = None
    if upscale:  # least squares through the zero
        slopes = [gauge.sensitivity(p.first.mv - zero_mv, p.applied, p.first.weather) for p in upscale]
        weights = [p.applied**2 for p in upscale]
        measured = sum(s * w for s, w in zip(slopes, weights, strict=True)) / sum(weights)

    def points(scale: Scale) -> tuple[GasPoint, ...]:
        found = []
        for applied, first, second, t90_s in plateaus:
            as_found = gauge.ppb(first.mv, old, first.weather)
            as_left = as_found if scale == old else gauge.ppb(second.mv, scale, second.weather)
            limit = rules.limit(applied)
            found.append(
                GasPoint(applied, first.mv, as_found, as_left, limit, abs(as_left - applied) <= limit, t90_s)
            )
        return tuple(found)

    if not adjusts:
        if all(point.passed for point in points(old)):
            return Verdict("passed", "", points(old), None, measured)
        return Verdict(
            "failed", "The sensor is outside its limit: zero and span it.", points(old), None, measured
        )
    if refusal := _refusal_reason(zero_mv, measured, gauge, rules):
        return Verdict("refused", refusal, points(old), None, measured)
    new = Scale(zero_mv, measured or old.mv_per_ppb)
    for point in points(new):
        if not point.passed:
            note = (
                f"Once adjusted it read {point.as_left:.1f} ppb in {point.applied:g} ppb, outside the limit."
            )
            return Verdict("failed", note, points(old), None, measured)
    return Verdict("passed", "", points(new), new, measured)


def _refusal_reason(zero_mv: float, measured: float | None, gauge: Gauge, rules: Rules) -> str:
    old = gauge.scale
    if rules.ambient_mv is not None and zero_mv != old.zero_mv:
        above = (zero_mv - rules.ambient_mv) / old.mv_per_ppb
        if above > _ZERO_ABOVE_AIR * rules.zero_limit_ppb:
            return f"The zero gas reads {above:.0f} ppb above the open air: it is likely the wrong cylinder."
    if measured is None:
        return ""
    change = measured / old.mv_per_ppb - 1
    if gauge.spanned and abs(change) > MOST_CHANGE:
        return (
            f"The sensitivity would change by {change:+.0%}. Over {MOST_CHANGE:.0%} is likely to be the "
            "wrong cylinder or no flow; after a new lamp or sensor, run `vocsense edge replace` first."
        )
    ratio = measured / gauge.nominal.mv_per_ppb
    if not gauge.spanned and not _PLAUSIBLE[0] <= ratio <= _PLAUSIBLE[1]:
        return f"The response is {ratio:.0%} of the datasheet's: check the cylinder, the flow and the sensor."
    return ""
