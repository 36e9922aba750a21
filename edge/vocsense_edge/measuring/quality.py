"""Detectors for faults that a sensor does not report: stuck values, spikes and a dead PID lamp."""

import math
from collections import deque

import msgspec
import numpy as np
from msgspec import field
from numpy.typing import ArrayLike

from vocsense_core.times import DAY_S, HOUR_S
from vocsense_hardware.clock import Floats

_SPIKE_SIGMAS = 12.0


def longest_rest_s(step: float) -> float:
    """How long a healthy PID may stay on one code of a converter whose step is this many detection limits.

    A real one took up to 1.6 hours for each, and this is twice that.
    """
    return min(3.2 * HOUR_S * step, 7 * DAY_S)


class StuckDetector:
    """Detects one value held for `limit_s`, unless it is in `resting`, such as zero wind.

    A signal whose noise does not span two codes of its converter may hold for `noiseless_limit_s`.
    """

    def __init__(
        self, limit_s: float, resting: tuple[float, ...] = (), noiseless_limit_s: float = 0.0
    ) -> None:
        self._limit_s, self._noiseless_limit_s = limit_s, max(limit_s, noiseless_limit_s)
        self._resting = resting
        self._value, self._same_s = math.nan, 0.0
        self._noisy_s = self._seen_s = 0.0  # of about the last day, before the present value began

    def update(self, low: float, high: float, period_s: float) -> bool:
        same = low == high == self._value and low not in self._resting
        if not same and not math.isnan(low):
            kept = math.exp(-(self._same_s + period_s) / DAY_S)
            self._noisy_s = kept * self._noisy_s + period_s * (low < high)
            self._seen_s = kept * self._seen_s + self._same_s + period_s
        self._value, self._same_s = high, self._same_s + period_s if same else 0.0
        noisy = self._noisy_s > 0.8 * self._seen_s
        return self._same_s >= (self._limit_s if noisy else self._noiseless_limit_s)


def quantile(values: ArrayLike, share: float) -> float:
    """Without interpolation. `np.quantile` imports masked arrays, which cost a box megabytes."""
    ordered = np.sort(values)
    return float(ordered[int(share * len(ordered))])


def median_of_three(samples: Floats) -> Floats:
    """Each inner sample's median with its neighbours: steps and ramps pass, a lone sample does not."""
    before, sample, after = samples[:-2], samples[1:-1], samples[2:]
    return np.maximum(np.minimum(before, sample), np.minimum(np.maximum(before, sample), after))


class SpikeDetector:
    """Detects single outlying samples, in a signal sampled much faster than the sensor responds."""

    def __init__(self, least_mv: float) -> None:
        self._least_mv = least_mv
        self._tail = np.empty(0)

    def update(self, samples: Floats) -> tuple[bool, Floats]:
        """Whether there was a spike, and the samples without it."""
        joined = np.concatenate([self._tail, samples])
        self._tail = joined[-2:]
        if len(joined) < 3:
            return False, samples
        smooth = median_of_three(joined)
        jumps = np.abs(joined[1:-1] - smooth)
        worst = int(jumps.argmax())
        if jumps[worst] <= self._least_mv:
            return False, smooth
        # The tip of a sharp plume stands out too, but by no more than the slopes beside it.
        slope = np.abs(np.diff(smooth[max(worst - 3, 0) : worst + 4])).max(initial=0.0)
        noise = quantile(np.abs(np.diff(joined)), 0.5)
        return bool(jumps[worst] > max(3 * slope, _SPIKE_SIGMAS * noise)), smooth


def peak_of(samples: Floats, width: int) -> float:
    """The highest mean of `width` samples: the highest single one would be mostly noise."""
    if not 1 < width < len(samples):
        return float(samples.max())
    sums = samples.cumsum()
    return max(float((sums[width:] - sums[:-width]).max()), float(sums[width - 1])) / width


class VariabilityHistory(msgspec.Struct):
    """The variability of recent hours in mV, oldest first. It is stored in `memory.msgpack`."""

    hours: list[float] = field(name="hours", default_factory=list)  # while the lamp was alive
    quiet: list[float] = field(name="quiet", default_factory=list)  # the quiet hours since then
    missed_gas: bool = field(name="missed_gas", default=False)


class BlindnessDetector:
    """Detects a dead lamp, whose signal stays at the clean-air level with only electronic noise.

    An hour's variability is the scatter of its minute means about a smooth curve, which takes out the
    electronics' drift with temperature. The hour is quiet if that is far below the sensor's own calm hours,
    or is no more than white noise would give.
    """

    _QUIET_HOURS = 18  # a healthy PID's longest quiet spell in a month was 11 hours
    _HOURS_NEEDED, _HOURS_KEPT = 48, 14 * 24  # two nights show how calm the place gets
    _LEAST_MV, _MOST_NOISE_MV = 0.005, 0.25

    def __init__(self, period_s: float, memory: VariabilityHistory, resting_s: float = 0.0) -> None:
        """`resting_s` is how long the converter's steps alone can hide a live signal."""
        self.memory = memory
        self._quiet_hours = max(self._QUIET_HOURS, resting_s / HOUR_S)
        self._per_minute = max(round(60 / period_s), 1)
        self._means: deque[float] = deque(
            maxlen=round(HOUR_S / period_s / self._per_minute) * self._per_minute
        )
        self._count = 0

    @property
    def blind(self) -> bool:
        return self.memory.missed_gas or len(self.memory.quiet) >= self._quiet_hours

    def missed_gas(self) -> None:
        """No response to gas: blind until the signal varies again, as the cylinder may have been empty."""
        self.memory.missed_gas = True
        self._means.clear()
        self._count = 0

    def mark_alive(self) -> None:
        """The lamp works, so the quiet hours were calm air, and join the history."""
        self.memory = VariabilityHistory((self.memory.hours + self.memory.quiet)[-self._HOURS_KEPT :])

    def forget(self) -> None:
        self.memory = VariabilityHistory()
        self._means.clear()
        self._count = 0

    def update(self, mean_mv: float) -> None:
        """Takes each period's mean while the sensor is in the open air and on scale."""
        self._means.append(mean_mv)
        self._count += 1
        hour_ends = self._count % (self._means.maxlen or 1) == 0
        # A flagged sensor is judged every minute, so that a plume counts again as soon as it shows.
        minute_ends = self.blind and self._count % self._per_minute == 0
        if not (hour_ends or (minute_ends and len(self._means) == self._means.maxlen)):
            return
        variability, quiet = self._judge(np.array(self._means))
        if hour_ends and not self.blind:
            self.memory.quiet.append(variability)
        if not quiet:
            self.mark_alive()

    def _judge(self, means: Floats) -> tuple[float, bool]:
        minutes = median_of_three(means.reshape(-1, self._per_minute).mean(axis=1))
        along = np.linspace(-1, 1, len(minutes))
        for shape in (along, along**2 - np.mean(along**2)):  # orthogonal, so each is fitted by itself
            minutes = minutes - shape * (shape @ minutes) / (shape @ shape)
        variability = float(minutes.std())
        white = quantile(np.abs(np.diff(means)), 0.5) / 0.954 / math.sqrt(self._per_minute)
        hours = self.memory.hours
        calm = quantile(hours, 0.05) if len(hours) >= self._HOURS_NEEDED else 0.0
        limit = max(calm / 3, min(1.2 * white, self._MOST_NOISE_MV), self._LEAST_MV)
        return variability, variability < limit
