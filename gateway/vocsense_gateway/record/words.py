"""Times as the record shows them: in the site's zone, which is always named."""

from datetime import datetime

from vocsense_core.times import END_MS
from vocsense_gateway.site import Site


def local(site: Site, time_ms: int) -> datetime:
    return datetime.fromtimestamp(min(max(time_ms, 0), END_MS) // 1000, site.zone)


def when(site: Site, time_ms: int | None) -> str:
    if time_ms == END_MS:
        return "further notice"
    return "" if time_ms is None else f"{local(site, time_ms):%Y-%m-%d %H:%M %Z}"
