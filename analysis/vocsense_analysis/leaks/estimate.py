"""What is known of one leak, and how to say it."""

from dataclasses import dataclass, field
from datetime import datetime, tzinfo

from vocsense_core.spelling import amount

LIKELY = 0.5
SURE = 0.8
_COMPASS = ("north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west")


@dataclass(frozen=True, slots=True)
class Range:
    best: float
    lower90: float
    upper90: float

    def __mul__(self, factor: float) -> Range:
        return Range(self.best * factor, self.lower90 * factor, self.upper90 * factor)

    def __add__(self, other: Range) -> Range:
        """As if both erred alike, which one model's figures do."""
        return Range(self.best + other.best, self.lower90 + other.lower90, self.upper90 + other.upper90)


@dataclass(frozen=True, slots=True)
class Plume:
    """The dispersion model's best fit, from which `dispersion.predicted` draws the leak."""

    latitude: float
    longitude: float
    height: float  # metres
    rate: float  # kg/h
    turn: float = 0.0  # degrees clockwise from the vanes' direction to the plume's
    spread: float = 1.0  # times the model's width


@dataclass(frozen=True, slots=True)
class Place:
    latitude: float
    longitude: float
    radius: float  # metres; holds the leak nine times in ten, as does the outline
    outline: list[tuple[float, float]]  # longitude and latitude, a closed ring
    outside: float  # the probability that it is beyond the fence
    equipment: list[tuple[str, float]]  # the likeliest, each with its probability


@dataclass(frozen=True, slots=True, kw_only=True)
class Estimate:
    leak: int  # the same in each revision
    issued_s: int  # it rests on the rows that had ended by then
    start_s: int
    seen_s: int  # the end of the last row in which a box saw it
    end_s: int | None = None  # None while it goes on
    end_measured: bool = False  # boxes that lay downwind of it found clean air
    boxes: list[str]  # that saw it, the strongest first
    peak: float  # the highest rise above a baseline, in the quantity's unit
    bearing: float | None = None  # from the first of `boxes` towards it
    place: Place | None = None
    rate: Range | None = None  # kg/h; None where the data cannot tell
    mass: Range | None = None  # kg so far
    plume: Plume | None = None
    doubt: str = ""  # a sentence on what the data cannot tell, and why
    turns: list[float] = field(default_factory=list)  # how well each of `footprints.TURNS` fits it; sum 1

    @property
    def is_outside(self) -> bool:
        return self.place is not None and self.place.outside > LIKELY

    @property
    def is_duplicate(self) -> bool:
        """It has turned out to be an earlier leak, and has given up its plume and its rate to that one."""
        return bool(self.end_s and self.place and not (self.plume or self.rate))

    @property
    def equipment(self) -> tuple[str, float] | None:
        """The likeliest, with its probability."""
        return next(iter(self.place.equipment), None) if self.place and not self.is_outside else None


def sentence(estimate: Estimate, zone: tzinfo, gas: str = "", *, dated: bool = False) -> str:
    """Such as "Tank 3 has been leaking about 4 kg/h since 02:10.", and then what is not known."""
    over = estimate.end_s is not None
    start, end, issued = (
        datetime.fromtimestamp(time_s, zone)
        for time_s in (estimate.start_s, estimate.end_s or estimate.issued_s, estimate.issued_s)
    )
    dated = dated or start.date() != issued.date()

    def clock(moment: datetime, with_day: bool) -> str:
        return f"{moment:%H:%M}" + f" on {moment.day} {moment:%b}" * with_day

    when = f"since {clock(start, dated)}"
    if over:
        until = "to" if estimate.end_measured else "to at least"
        when = f"from {clock(start, start.date() != end.date())} {until} {clock(end, dated)}"
    rate = f" about {rounded(estimate.rate.best)} kg/h{f' as {gas}' if gas else ''}" if estimate.rate else ""
    box = estimate.boxes[0]
    side = "" if estimate.bearing is None else f"{compass(estimate.bearing)} of {box}"
    leaking = "leaked" if over else "has been leaking"
    name, probability = estimate.equipment or ("", 0.0)
    if estimate.place is None:
        origin = "" if estimate.bearing is None else f" from the {compass(estimate.bearing)}"
        text = f"Gas {'reached' if over else 'has been reaching'} {box}{origin} {when}."
    elif estimate.is_outside:
        probably = "probably " * (estimate.place.outside < SURE)
        text = (
            f"Gas {'came' if over else 'has been coming'} {probably}from outside the fence, {side}, {when}."
        )
    elif probability >= SURE:
        text = f"{name} {leaking}{rate} {when}."
    elif probability >= LIKELY:
        text = f"Probably {name} ({probability:.0%}) {leaking}{rate} {when}."
    else:
        text = f"Something {side} {leaking}{rate} {when}."
    return f"{text} {estimate.doubt}".strip()


def rounded(value: float) -> str:
    """To two digits, which is more than a rate is good for."""
    return amount(float(f"{value:.2g}"))


def compass(bearing: float) -> str:
    return _COMPASS[round(bearing / 45) % 8]
