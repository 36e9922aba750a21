"""The demo's made-up tank terminal: its plan, its weather and its plumes, as functions of time."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vocsense_analysis.projection import Floats, Projection
from vocsense_core.times import DAY_S, HOUR_S

# In the open sea, so that the demo says nothing of any real place.
PROJECTION = Projection(latitude=54.5, longitude=3.0)

# Metres east and north of the middle of the site.
BOXES = {
    "north-gate": (-60, 430),
    "north-east": (400, 400),
    "rail-yard": (500, 90),
    "east-fence": (480, -220),
    "jetty": (250, -430),
    "south-fence": (-110, -430),
    "south-west": (-470, -380),
    "west-fence": (-500, -20),
    "offices": (-420, 380),
    "pump-house": (60, -150),
    "workshop": (-170, 190),
    "loading-bay": (210, 190),
}
_FENCE = [(-520, -410), (260, -455), (505, -250), (525, 420), (-450, 450), (-520, 60)]
_TANKS = [(x, y) for y in (-40, -170) for x in (-330, -220, -110)] + [(190, -20), (310, -20), (310, -150)]
_NAMES = {centre: f"Tank {number}" for number, centre in enumerate(_TANKS, 1)}
_VENTS = (-220, -105)
_LEAK_PPB = 400  # at the nearest box downwind


class Terminal:
    """Tanks whose vents emit more by day and, from `leak_s` on, one that leaks."""

    def __init__(self, leak_s: float) -> None:
        self._leak_s = leak_s
        self.points = np.array(list(BOXES.values()), np.float64)
        # Whatever the wind, the leak is at the tank whose plume two boxes see best.
        wind = _wind(leak_s + np.arange(0.0, HOUR_S, 60)[:, None])
        seen = {tank: np.sort(self._plume(tank, *wind).mean(axis=0)) for tank in _TANKS}
        self._leak = max(_TANKS, key=lambda tank: seen[tank][-2])
        self._leak_g_s = _LEAK_PPB / seen[self._leak][-1]
        self.leaking, self.leak_kg_h = _NAMES[self._leak], float(self._leak_g_s * HOUR_S / 1000)

    def air(self, times_s: ArrayLike) -> dict[str, Floats]:
        """Gases in ppb, particles and weather: a row for each time, and a column for each box."""
        time = np.array(times_s, np.float64, ndmin=1)[:, None]
        sun = _sun(time)
        speed, direction = _wind(time)
        stagnation = np.exp(0.3 * _smooth_noise(time, 5, 20, 200) - 0.3 * sun) * (2.6 / speed) ** 0.4
        local = 1 + 0.03 * _smooth_noise(time + 977 * np.arange(len(self.points)), 6, 0.05, 6)
        breathing = 0.35 * np.exp(0.5 * sun + 0.2 * _smooth_noise(time, 7, 2, 60))
        leaking = self._leak_g_s * np.clip((time - self._leak_s) / 300, 0, 1)
        plumes = breathing * self._plume(_VENTS, speed, direction) + leaking * self._plume(
            self._leak, speed, direction
        )
        no2 = 14 * stagnation * local
        air = {
            "voc": 22 * stagnation * local + plumes,
            "no2": no2,
            "o3": np.maximum(38 + 12 * sun + 5 * _smooth_noise(time, 8, 10, 100) - 0.7 * no2, 1),
            "pm25": 9 * stagnation * np.exp(0.2 * _smooth_noise(time, 9, 6, 100)) * local,
            "temperature": 15 + 5 * sun + 2.5 * _smooth_noise(time, 10, 30, 300) + local,
            "humidity": np.clip(62 - 13 * sun + 6 * _smooth_noise(time, 11, 10, 200), 20, 88) - local,
            "wind_speed": speed,
            "wind_direction": direction % 360,
        }
        return {name: np.broadcast_to(values, local.shape) for name, values in air.items()}

    def _plume(self, source: tuple[float, float], speed: Floats, direction: Floats) -> Floats:
        """ppb of isobutylene for 1 g/s at ground level, from a Gaussian plume widened by the tanks' wakes."""
        east, north = (self.points - source).T
        sine, cosine = np.sin(np.radians(direction)), np.cos(np.radians(direction))
        downwind, across = -(east * sine + north * cosine), east * cosine - north * sine
        width, height = 25 + 0.22 * np.abs(downwind), 8 + 0.03 * np.abs(downwind)
        micrograms = 1e6 * np.exp(-0.5 * (across / width) ** 2) / (np.pi * speed * width * height)
        return micrograms / 2.332 * np.clip(0.5 + downwind / 60, 0, 1)


def outlines() -> dict[str, Any]:
    """The fence and tanks, as GeoJSON."""
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = 38 * np.column_stack([np.cos(angles), np.sin(angles)])
    shapes = {"": np.array(_FENCE), **{name: circle + centre for centre, name in _NAMES.items()}}
    features = []
    for name, points in shapes.items():
        latitudes, longitudes = PROJECTION.to_degrees(np.vstack([points, points[:1]]))
        ring = np.column_stack([longitudes, latitudes]).round(6).tolist()
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": geometry})
    return {"type": "FeatureCollection", "features": features}


def _sun(time_s: Floats) -> Floats:
    return np.cos(2 * np.pi * (time_s / DAY_S - 0.56))


def _wind(time: Floats) -> tuple[Floats, Floats]:
    speed = 2.6 * np.exp(
        0.25 * _sun(time) + 0.3 * _smooth_noise(time, 1, 8, 120) + 0.08 * _smooth_noise(time, 2, 0.02, 0.3)
    )
    direction = 235 + 70 * _smooth_noise(time, 3, 12, 200) + 9 * _smooth_noise(time, 4, 0.03, 1)
    return speed, direction


def _smooth_noise(time_s: Floats, seed: int, shortest_h: float, longest_h: float) -> Floats:
    """Smooth noise of unit variance, the same whenever it is asked for."""
    rng = np.random.default_rng(seed)
    periods_s = HOUR_S * np.geomspace(shortest_h, longest_h, 8) * rng.uniform(0.9, 1.1, 8)
    return np.sin(2 * np.pi * (time_s[..., None] / periods_s + rng.random(8))).sum(axis=-1) / 2
