"""What each input is to the target, judged from the names that the product gives its columns."""

from collections.abc import Sequence
from dataclasses import dataclass

from vocsense_core.units import WEATHER_UNITS

_WEATHER = {*WEATHER_UNITS, "absolute_humidity"}
# The ozone cell responds to NO2 as well, so ozone is the difference of two cells.
_SIGNALS = {"o3": ("ox_we", "no2_we"), "voc": ("pid_mv",)}


@dataclass(frozen=True)
class Roles:
    """Positions among the inputs."""

    width: int
    physical: int | None  # the sensor's own reading of the target
    own: list[int]  # signals that respond to the target; all but the weather, where no name says which
    named: bool  # whether names said which
    family: list[int]  # all that comes from the target's sensor, with features and auxiliary electrodes
    auxiliary: dict[int, int]  # working electrode: its auxiliary
    weather: list[int]
    climate: list[int]  # temperature and humidity, which act on every kind of sensor

    @property
    def sensing(self) -> list[int]:
        """The own signals with their auxiliary electrodes."""
        return [*self.own, *(self.auxiliary[i] for i in self.own if i in self.auxiliary)]


def comes_from(name: str, quantity: str) -> bool:
    """Whether a column is a quantity's value, or one of its sensor's signals."""
    stem = name.partition("_")[0]
    return name == quantity or {"pid": "voc", "ox": "o3"}.get(stem, stem) == quantity or stem == quantity


def roles_of(names: Sequence[str], target: str) -> Roles:
    place = {name: i for i, name in enumerate(names)}
    weather = [i for name, i in place.items() if name in _WEATHER and name != target]
    signals = [name for name in (f"{target}_we", f"{target}_mv", *_SIGNALS.get(target, ())) if name in place]
    if target == "o3" and signals == ["no2_we"]:
        signals = []
    own = [place[name] for name in (target, *signals) if name in place]
    others = [i for name, i in place.items() if i not in weather and not name.endswith("_ae")]
    named, own = bool(own), own or others or list(place.values())
    stems = {names[i].removesuffix("_we") for i in own}
    return Roles(
        width=len(names),
        physical=place.get(target),
        own=own,
        named=named,
        family=[i for name, i in place.items() if i in own or any(comes_from(name, s) for s in stems)],
        auxiliary={
            i: place[twin]
            for name, i in place.items()
            if name.endswith("_we") and (twin := f"{name[:-3]}_ae") in place
        },
        weather=weather,
        climate=[place[name] for name in ("temperature", "humidity") if name in place and name != target],
    )
