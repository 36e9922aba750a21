"""Finding sudden, lasting changes in a sensor or its reference, as after a service or a fault.

The pairs are cut into blocks of about a day. At each boundary the medians before and after are compared, for
the zero, the span and each instrument's baseline. The strongest jumps are then dated to the row.
"""

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from vocsense_core.terms import Floats
from vocsense_core.times import DAY_S, to_datetime
from vocsense_training.calibration.data.pairing import Colocation
from vocsense_training.calibration.methods.stages import least_squares
from vocsense_training.wording import rounded

_FEWEST_BLOCKS = 12
_MOST_STEPS = 3


@dataclass(frozen=True)
class _Jumps:
    """For each place with `side` blocks before and after it."""

    size: Floats
    strength: Floats  # against the scatter on both sides, which a steady drift raises along with the jump

    def alone(self, other: _Jumps) -> Floats:
        """The strength where the other series does not share the jump, as it would share a change of air."""
        return (
            self.strength
            * (np.abs(self.size) > np.abs(other.size) + 0.1)
            * (other.strength < self.strength / 2)
        )


def step_findings(found: Colocation) -> list[str]:
    times, inputs, truth = (part[found.paired] for part in (found.times_s, found.inputs, found.truth))
    # A day's rows where there are enough, so that the daily cycle is not a step.
    size = int(np.clip(DAY_S / found.clock.interval_s, 2, len(truth) // _FEWEST_BLOCKS))
    count = len(truth) // size
    side = min(10, count // 4)

    def blocks(values: Floats) -> Floats:
        return values[: count * size].reshape(count, size, *values.shape[1:])

    def fast(values: Floats) -> Floats:
        return (blocks(values) - blocks(values).mean(axis=1, keepdims=True)).reshape(-1, *values.shape[1:])

    def estimate(columns: list[int]) -> Floats:
        # Fitted to the changes within blocks, so that the line cannot take up a step between them.
        return least_squares(fast(inputs[:, columns]), fast(truth), ridge=1e-3)(inputs[:, columns])

    def baseline(values: Floats) -> _Jumps:
        # The clean end of a series varies least with the weather.
        return _jumps(np.quantile(blocks(values), 0.1, axis=1) / (values.std() or 1.0), side)

    signal, line = (
        estimate(found.roles.sensing),
        estimate(sorted({*found.roles.sensing, *found.roles.climate})),
    )
    sensor, reference = baseline(signal), baseline(truth)
    apart = _jumps(blocks(line - truth).mean(axis=1) / truth.std(), side)
    swings = [blocks(values).std(axis=1) + 0.02 * truth.std() for values in (line, truth)]
    span = _jumps(np.log(swings[0] / swings[1]), side)
    kinds = {
        "zero": apart.strength * (np.abs(apart.size) > 0.4),
        "span": span.strength * (np.abs(span.size) > np.log(1.5)),
        "sensor": sensor.alone(reference),
        "reference": reference.alone(sensor),
    }
    strength = np.max(list(kinds.values()), axis=0)
    sentences: dict[datetime, str] = {}
    while strength.max() > 4 + 4 / side and len(sentences) < _MOST_STEPS:
        at = int(strength.argmax())
        kind = max(kinds, key=lambda name: kinds[name][at])
        moved = (
            "sensor"
            if abs(sensor.size[at]) * signal.std() > abs(reference.size[at]) * truth.std()
            else "reference"
        )
        if kind == "zero":
            series = line - truth
            way = "higher" if apart.size[at] > 0 else "lower"
            what = (
                f"the sensor reads about {rounded(abs(apart.size[at]) * truth.std(), 2)} {way} against the "
                f"reference, and it looks like the {moved} that moved"
            )
        elif kind == "span":
            series = np.abs(np.diff(line, prepend=line[0])) - np.abs(np.diff(truth, prepend=truth[0]))
            what = f"the sensor's span is about {np.exp(span.size[at]):.2g} times what it was"
        else:
            series, jumps = (signal, sensor) if kind == "sensor" else (truth, reference)
            what = f"the {kind}'s baseline alone is {'higher' if jumps.size[at] > 0 else 'lower'}"
        near = slice(at * size, (at + 2 * side) * size)
        cut = near.start + int(np.abs(np.cumsum(series[near] - series[near].mean()))[:-1].argmax()) + 1
        when = to_datetime(1000 * times[cut], found.zone)
        sentences[when] = (
            f"There is a step at about {when.isoformat(timespec='minutes')}: from then {what}. "
            "If either was serviced, train on one side with --from or --to."
        )
        strength[max(0, at - side) : at + side + 1] = 0
    return [sentences[when] for when in sorted(sentences)]


def _jumps(series: Floats, side: int) -> _Jumps:
    windows = np.lib.stride_tricks.sliding_window_view(series, 2 * side)
    before, after = windows[:, :side], windows[:, side:]
    size = np.median(after, axis=1) - np.median(before, axis=1)
    usual = 1.4826 * np.median(np.abs(np.diff(series))) / np.sqrt(2)
    scatter = np.maximum(np.sqrt((before.var(axis=1) + after.var(axis=1)) / 2), usual)
    return _Jumps(size, np.abs(size) / (scatter + 1e-12))
