"""What a job took at each size, and whether that grew faster than the job."""

import math
from collections.abc import Sequence
from typing import NamedTuple

# From usual to tenfold a job grows 9 usual sizes, and from small to usual by 0.9 of one, or by 0.75 where a
# method needs more than a tenth. So a cost in proportion rises by 10 to 12 times its first step, and a
# quadratic one by 100. The first step is short, so its noise takes up the rest.
_STEPS = 20
_JITTER_S = 0.003
_SILENT_S = 4
_NOISE = 0.1  # of a cost, within which a first step cannot be told from none


class Cost(NamedTuple):
    seconds: float
    cpu_s: float
    peak_mb: float
    silent_s: float = 0.0  # the longest that a terminal showed nothing new
    failure: str = ""

    def __str__(self) -> str:
        return f"{self.seconds:7.3f} {self.cpu_s:7.3f} {self.peak_mb:5.0f}".replace("nan", "   ")


def outgrows(small: float, usual: float, tenfold: float) -> bool:
    return tenfold - usual > _STEPS * max(usual - small, _NOISE * usual, _JITTER_S)


def misses(costs: Sequence[Cost], limit_s: float | None = None) -> list[str]:
    found = [cost.failure for cost in costs if cost.failure]
    if limit_s and costs[0].seconds > limit_s:
        found.append(f"over {limit_s} s")
    if (silent_s := max(cost.silent_s for cost in costs)) > _SILENT_S:
        found.append(f"no progress for {silent_s:.0f} s")
    if len(costs) == 3:
        # CPU time where it is known, since other programs disturb it less.
        if outgrows(*(cost.seconds if math.isnan(cost.cpu_s) else cost.cpu_s for cost in costs)):
            found.append("time outgrows the job")
        if outgrows(*(cost.peak_mb for cost in costs)):
            found.append("memory outgrows the job")
    return found
