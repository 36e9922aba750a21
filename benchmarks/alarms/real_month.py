"""A real PID's month, through its drivers and a box, against a level of 500 ppb.

The daemon's looks at health keep to real seconds, and so fall days apart here. The same messages therefore
also go to a store whose alarms are looked at after each five minutes.
"""

from dataclasses import dataclass
from itertools import pairwise

from support.daemon_plant import daemon_plant
from support.fake_box import HOUR, MINUTE
from support.ivey import Month
from support.plant import LEVEL, Plant
from vocsense_core.times import to_datetime
from vocsense_gateway.site import Site


@dataclass
class Outcome:
    leak_days: list[str]  # on which a level paged
    in_gaps: list[str]  # health incidents that began in a gap of the PID's record or the mast's
    others: list[str]


def _play(site, batches):
    site.clock.now_ms = round(1000 * batches[0][0])
    site.box("ivey")
    for index, (time_s, messages) in enumerate(batches):
        while 1000 * time_s - site.now > 10 * MINUTE:  # the box is off
            site.wait(min(1000 * time_s - site.now - 5 * MINUTE, 6 * HOUR) / MINUTE)
        site.publish(messages)
        site.clock.now_ms = round(1000 * time_s)
        if site.health:
            site.judge()
        for incident in site.incidents() if index % 12 == 0 else ():
            if incident.state == "unacknowledged" and incident.kind == "level":
                site.acknowledge(incident)
    site.judge()


def _outcome(site, month):
    pages = [page for page in site.pages() if page["kind"] == "level"]
    gaps = [(a[1], b[0]) for spans in (month.spans, month.weather_spans) for a, b in pairwise(spans)]
    outcome = Outcome(sorted({page["start"][:10] for page in pages}), [], [])
    for one in site.incidents():
        if one.kind not in ("level", "leak", "aggregation"):  # these are about the air
            in_gap = any(start_s <= one.start_ms / 1000 <= end_s + 900 for start_s, end_s in gaps)
            line = f"{to_datetime(one.start_ms):%m-%d %H:%M} {one.title}"
            (outcome.in_gaps if in_gap else outcome.others).append(line)
    return outcome


def outcomes(folder, data):
    month = Month(data)
    batches = list(month.messages())
    with daemon_plant(folder) as site:
        _play(site, batches)
        yield "through the daemon", _outcome(site, month)
    alarms = {"levels": [LEVEL], "routes": [{"name": "duty", "url": "http://127.0.0.1:9/unused"}]}
    site = Plant(Site.create(folder / "stepped", alarms=alarms), health=True)
    site.clock.now_ms = round(1000 * batches[0][0])
    site.restart()
    with site.store:
        _play(site, batches)
        yield "looked at every 5 minutes", _outcome(site, month)
