"""Judges a site's pages from the readings that arrived and the answers given. It imports none of the product.

Times are whole minutes, a reading lasts one, and the levels are 500 and 5,000 ppb. Where the rules leave
room, it takes the most that an answer may cover when it demands a page, and the least when it forbids one.
"""

from dataclasses import dataclass, field

LEVELS = (500, 5000)
NEAR_LEVEL = 400
RAIL = float("inf")


class Broken(AssertionError):
    pass


def level_of(value):
    return sum(value >= level for level in LEVELS)


@dataclass
class Cover:
    boxes: set
    most: float  # that they may be taken to have read
    least: dict = field(default_factory=dict)  # that each surely read
    peaks: dict = field(default_factory=dict)  # that each had ever read
    until: float = float("inf")


@dataclass
class Known:
    """An incident, as people know it."""

    paged: int
    told: Cover | None = None  # while it waits for an answer
    acknowledged: Cover | None = None
    shelf: Cover | None = None
    spent: Cover | None = None  # a shelf that has ended, and covers backlog from its time
    boxes: set = field(default_factory=set)


class Oracle:
    def __init__(self):
        self.readings = {}  # (box, minute): value, of those that have arrived
        self.incidents = {}
        self.owed = []  # (deadline, box, minute) of gas that nothing has covered yet
        self.gas_arrived = -99

    def read(self, boxes, first, last):
        """The highest that a box read in its last five minutes of gas, unless that had passed."""
        gas = {
            box: [t for t in range(first, last) if self.readings.get((box, t), 0) >= LEVELS[0]]
            for box in boxes
        }
        newest = max((t for times in gas.values() for t in times), default=0)
        values = [0]
        for box, times in gas.items():
            if times and not self.is_clean(box, times[-1] + 1, newest + 1):
                values += [self.readings.get((box, t), 0) for t in range(times[-1] - 4, last)]
        return max(values)

    def answer(self, now, number, boxes, first, last, hours):
        """An acknowledgement, or with `hours` a shelf, of what was shown from minute `first` to `last`."""
        known = self.incidents[number]
        live = {box: self.readings.get((box, now - 1), 0) if last == now else 0 for box in boxes}
        peaks = {box: max(self.readings.get((box, t), 0) for t in range(first, last)) for box in boxes}
        cover = Cover(set(boxes), self.read(boxes, first, last), live, peaks)
        known.told, self.owed = None, [debt for debt in self.owed if debt[1] not in boxes]
        if hours:
            cover.until = now + round(60 * hours)
            known.shelf, known.acknowledged = cover, None
        else:
            clean = all(self.is_clean(box, last, now) for box in boxes)
            known.acknowledged = None if clean else cover

    def is_clean(self, box, first, now):
        return now - first > 6 and all(
            self.readings.get((box, t), RAIL) < NEAR_LEVEL for t in range(first, now)
        )

    def step(self, now, arrived, messages, answering=False):
        """`arrived` are this minute's (box, minute, value), and `messages` what the route was then sent."""
        gas = [(box, t, v) for box, t, v in arrived if v >= NEAR_LEVEL]
        self.gas_arrived = now if gas else self.gas_arrived
        pages = [message for message in messages if message["page"]]
        for known in self.incidents.values():
            if known.shelf and now >= known.shelf.until:
                known.shelf, known.spent = None, known.shelf
        self.readings |= {(box, t): v for box, t, v in arrived}
        for box, t, value in gas:
            if value >= LEVELS[0] and not any(self.covers(k, box, t, value) for k in self.incidents.values()):
                waiting = any(k.told and box not in k.boxes for k in self.incidents.values())
                self.owed.append((now + 2 * waiting, box, t))
        for page in pages:
            self.check_needed(now, page, gas, answering)
        for page in pages:
            known = self.incidents.setdefault(page["incident"], Known(now))
            known.paged, known.acknowledged, known.boxes = now, None, set(page["boxes"])
            fresh = [v for box, _, v in gas if box in known.boxes]
            known.told = Cover(
                known.boxes, max([self.read(known.boxes, page["first"], page["last"]), *fresh])
            )
            self.owed = [debt for debt in self.owed if debt[1] not in known.boxes]
        for message in messages:
            if message["event"] == "ended":
                self.check_end(message)
        for deadline, box, t in self.owed:
            if now >= deadline and not answering:
                raise Broken(
                    f"Minute {now}: nobody was paged for {self.readings[box, t]} at {box} in minute {t}."
                )
        for number, known in self.incidents.items():
            if known.told and now - known.paged > 15:
                raise Broken(f"Minute {now}: incident {number} waits for an answer, and has not repeated.")

    def covers(self, known, box, t, value):
        covers = [known.told, known.shelf, known.spent if known.spent and t < known.spent.until else None]
        if known.acknowledged and self.goes_on(known.boxes | known.acknowledged.boxes, box, t):
            covers.append(known.acknowledged)
        covers = [cover for cover in covers if cover]
        most = max((min(c.most, c.peaks.get(box, RAIL)) for c in covers if box in c.boxes), default=0)
        return value <= 2 * most and level_of(value) <= level_of(most)

    def goes_on(self, boxes, box, t):
        """Unless the same boxes are known to have had no other gas within a quarter of an hour."""
        near = ((other, u) for other in boxes for u in range(t - 16, t) if u >= 0)
        later = ((other, u) for other in boxes for u in range(t, t + 17) if (other, u) != (box, t))
        lost = any(self.is_lost(other, t) for other in boxes)
        return lost or any(self.readings.get(key, 0) >= NEAR_LEVEL for key in (*near, *later))

    def is_lost(self, box, before):
        """Whether the box has had gas whose end it has not reported."""
        gas = [t for t in range(before) if self.readings.get((box, t), 0) >= NEAR_LEVEL]
        ends = (t for t in gas if t + 1 not in gas)
        return any((box, u) not in self.readings for t in ends for u in range(t + 1, min(t + 7, before)))

    def check_needed(self, now, page, gas, answering):
        known, event = self.incidents.get(page["incident"]), page["event"]
        if event == "repeated":
            needless = not known.told or now - known.paged < 15
        elif event == "unshelved":
            clean = all(self.is_clean(box, now - 7, now) for box in page["boxes"])
            needless = bool(known.shelf) or not known.spent or (clean and not gas and page["last"] < now - 7)
        elif event == "opened":
            waiting = [k for k in self.incidents.values() if k.told]
            needless = bool(waiting) or not (gas or answering)
        else:
            needless = (now - self.gas_arrived > 2 and not answering) or self.surely_covered(now, known, gas)
        if needless:
            raise Broken(f"Minute {now}: incident {page['incident']} paged '{event}' for nothing.")

    def surely_covered(self, now, known, gas):
        cover = None if known.told else known.shelf or known.acknowledged
        if not (cover and gas):
            return False
        lately = any(self.readings.get((box, now - 2), 0) >= LEVELS[0] for box in self.only_in(known))
        unbroken = cover is known.shelf or (lately and known.boxes <= cover.boxes)
        return unbroken and all(
            t == now - 1
            and (least := cover.least.get(box, 0)) >= LEVELS[0]
            and v <= 2 * least
            and level_of(v) <= level_of(least)
            for box, t, v in gas
        )

    def only_in(self, known):
        """Its boxes that no other incident has named, whose gas is therefore surely its own."""
        return known.boxes - {
            box for other in self.incidents.values() if other is not known for box in other.boxes
        }

    def check_end(self, message):
        """An end counts as measured only if each box had readings soon after its last gas."""
        for box in self.only_in(self.incidents[message["incident"]]) if message["end_measured"] else ():
            minutes = range(message["first"], message["last"])
            last = max(t for t in minutes if self.readings.get((box, t), 0) >= LEVELS[0])
            if sum((box, t) in self.readings for t in range(last + 1, last + 6)) < 3:
                raise Broken(f"Incident {message['incident']} has a measured end that {box} did not see.")
