"""The alarms that the newest forecasts and maps give cause for."""

from collections.abc import Iterable

from vocsense_core.times import HOUR_S, to_datetime
from vocsense_core.units import like
from vocsense_gateway.alarms import conditions
from vocsense_gateway.alarms.rules.register import Findings
from vocsense_gateway.forecasts.latest import latest_forecast
from vocsense_gateway.maps.queries import newest_aggregation
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store

_CURRENT_S = 4 * HOUR_S  # since the start of an hour: old recordings, and a network gone silent, page nobody


def raise_alarms(site: Site, store: Store, quantities: Iterable[str], now_ms: int) -> None:
    settings, now = site.settings.alarms, now_ms / 1000
    conditions.report(store, settings, "forecast", _forecast(site, store, quantities, now), now_ms)
    conditions.report(store, settings, "aggregation", _aggregation(site, store, now), now_ms)


def _forecast(site: Site, store: Store, quantities: Iterable[str], now: float) -> Findings:
    findings = {}
    for quantity in quantities:
        unit = store.units.require(quantity)
        levels = site.settings.alarms.levels_in(quantity, unit, store.celsius)
        found = latest_forecast(store, quantity) if levels else None
        # Persistence only repeats the last hour, which the level alarms have already answered.
        if found is None or found.persistence or now - found.latest.forecast.origin * HOUR_S > _CURRENT_S:
            continue
        for value, level in levels:  # the highest that a box is likely to pass comes last, and stands
            for box, hour, chance in found.latest.exceedances(
                value, site.settings.forecast.alarm_chance, now
            ):
                if level.covers(box):
                    begins = to_datetime(1000 * hour, site.zone)
                    findings[box, quantity] = (
                        f"{quantity} at {box} is forecast to pass {level.level:g} {like(level.unit, unit)} "
                        f"from {begins:%a %H:%M}, with a chance of up to {100 * chance:.0f} %."
                    )
    return findings


def _aggregation(site: Site, store: Store, now: float) -> Findings:
    return {
        (region.grid, region.quantity): (
            f"{region.quantity} is building up on the grid {region.grid}: index {region.index:.2f}, from W "
            f"{region.weight:g}, T {region.duration} h and {100 * region.share:.0f} % of the mapped area."
        )
        for region in newest_aggregation(store)
        # A tenth of all hours pass bands that come from the site's own history.
        if region.edges_source != "history"
        and now - region.hour <= _CURRENT_S
        and region.index >= site.settings.forecast.alarm_index
    }
