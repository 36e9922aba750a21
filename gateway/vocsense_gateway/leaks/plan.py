"""A site's equipment and fence, from the files that its settings name."""

from dataclasses import dataclass

from vocsense_analysis.leaks.layout import Ring, Spot
from vocsense_gateway.site import Site


@dataclass(frozen=True, slots=True)
class Plan:
    equipment: tuple[Spot, ...] = ()
    fences: tuple[Ring, ...] = ()


def plan_of(site: Site) -> Plan:
    return Plan()
