"""A measured figure beside what is required of it."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    least: float = -math.inf
    most: float = math.inf

    @property
    def met(self) -> bool:
        return self.least <= self.value <= self.most

    def __str__(self) -> str:
        limits = [
            f"{sign} {limit:g}"
            for sign, limit in (("≥", self.least), ("≤", self.most))
            if math.isfinite(limit)
        ]
        verdict = f"  ({' and '.join(limits)}: {'met' if self.met else 'MISSED'})" if limits else ""
        return f"{self.name:<72}{self.value:10.5g}{verdict}"
