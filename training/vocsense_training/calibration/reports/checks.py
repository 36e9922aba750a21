"""Checks of a co-location's data. Each names what it finds, and changes nothing."""

import numpy as np

from vocsense_core.terms import Floats
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_training.calibration.data.pairing import Colocation
from vocsense_training.calibration.reports.standards import goal_of
from vocsense_training.calibration.reports.step_changes import step_findings
from vocsense_training.wording import rounded

_FEWEST_DAYS = 14
_RESPONSE_S = 120  # a lag this short is the sensor's own
_WIDEST_ZONE_S = 14 * HOUR_S


def check(found: Colocation) -> list[str]:
    return [
        *_irregular_times(found),
        *_clock_offset(found),
        *step_findings(found),
        *_stuck(found),
        *_too_little(found),
    ]


def running_totals(found: Colocation) -> list[str]:
    """Inputs that only rise, bar a rare reset, like a rain gauge's count. A model would learn the date."""
    names = []
    for name, values in zip(found.names, found.inputs.T, strict=True):
        changes = np.diff(values[np.isfinite(values)])
        rises, falls = changes[changes > 0], -changes[changes < 0]
        # A staircase of test gases also only rises, but it is the target's own signal.
        own = found.roles.named and found.names.index(name) in found.roles.family
        resets = len(falls) == 0 or np.median(falls) > 5 * np.median(rises if len(rises) else 0)
        if len(rises) >= 8 and len(falls) <= len(rises) / 8 and resets and not own:
            names.append(name)
    return names


def best_lag_s(found: Colocation) -> tuple[float, float, float]:
    """How far to move the reference for its changes to follow the sensor's best; R² there, and as it is."""
    interval_s = found.clock.interval_s
    place = np.round((found.times_s - found.times_s[0]) / interval_s).astype(int)
    series = np.column_stack([found.inputs[:, found.roles.sensing], found.truth])
    answers: list[tuple[float, float, float]] = []
    # Zones are found on quarter hours, and a fast reference is then searched for minutes.
    for block in dict.fromkeys([max(1, round(900 / interval_s)), max(1, round(60 / interval_s))]):
        if place[-1] // block > 2_000_000:
            continue
        changes = np.diff(_block_means(series, place // block), axis=0)[:50_000]
        reach = min(round(_WIDEST_ZONE_S / (block * interval_s)) if not answers else 15, len(changes) // 4)
        fits = {lag: _explained(changes, lag) for lag in sorted(range(-reach, reach + 1), key=abs)}
        lag = max(fits, key=lambda lag: fits[lag])
        clear = fits[lag] > max(1.1 * fits[0], fits[0] + 0.01, 0.05)
        answers.append((lag * block * interval_s * clear, fits[lag], fits[0]))
    return next((answer for answer in answers if answer[0]), (0.0, 0.0, 0.0))


def _block_means(series: Floats, blocks: np.ndarray) -> Floats:
    known = np.isfinite(series)
    sums = [np.bincount(blocks, column) for column in np.where(known, series, 0).T]
    counts = np.array([np.bincount(blocks, column) for column in known.T])
    return (sums / np.where(counts > 0, counts, np.nan)).T


def _explained(changes: Floats, lag: int) -> float:
    """The share of the reference's changes that the sensor's explain, less what chance would."""
    size = len(changes) - abs(lag)
    signals, truth = changes[max(lag, 0) :][:size, :-1], changes[max(-lag, 0) :][:size, -1]
    both = np.isfinite(signals).all(axis=1) & np.isfinite(truth)
    signals, truth = signals[both], truth[both]
    if len(truth) < 20 or not truth.any():
        return 0.0
    cross = signals.T @ truth
    share = cross @ np.linalg.lstsq(signals.T @ signals, cross)[0] / (truth @ truth)
    return float(share - (signals.shape[1] + 10) / len(truth))


def _clock_offset(found: Colocation) -> list[str]:
    lag_s, best, unmoved = best_lag_s(found)
    if abs(lag_s) <= _RESPONSE_S:
        return []
    minutes = lag_s / 60
    size = f"{abs(minutes) / 60:g} h" if abs(minutes) >= 60 else f"{abs(minutes):g} min"
    return [
        f"The clocks seem to be {size} apart: the two agree best with the reference moved "
        f"{'later' if lag_s > 0 else 'earlier'} (R² of changes {best:.2f} against {max(unmoved, 0):.2f}). "
        f"Check the zones, and whether stamps mark an interval's end; "
        f"--shift {minutes:g} corrects it."
    ]


def _irregular_times(found: Colocation) -> list[str]:
    clock, times = found.clock, found.reference.known_s
    if len(times) < 2 or np.median(np.diff(times)) < 0.75 * clock.interval_s:
        return []
    irregular = np.abs(((times - clock.phase_s) / clock.interval_s + 0.5) % 1 - 0.5) > 0.1
    if irregular.mean() < 0.05:
        return []
    return [
        f"{irregular.mean():.0%} of the reference's times are off its step of {clock.interval_s / 60:g} min, "
        "and are paired with the nearest interval; --interval sets a longer one."
    ]


def _stuck(found: Colocation) -> list[str]:
    sentences = []
    names = [*found.names, f"The reference's {found.target}"]
    for name, values in zip(names, [*found.inputs.T, found.truth], strict=True):
        values = values[found.paired]
        top = values.max()
        if (share := float(np.mean(values == top))) > max(0.15, 3 / len(values)):
            sentences.append(f"{name} is stuck at its highest value, {top:g}, for {share:.0%} of the time.")
    return sentences


def _too_little(found: Colocation) -> list[str]:
    truth, sentences = found.truth[found.paired], []
    days = len(truth) * found.clock.interval_s / DAY_S
    if days < _FEWEST_DAYS:
        sentences.append(
            f"The paired data add up to only {days:.1f} days: a model needs {_FEWEST_DAYS} or more to "
            "meet enough kinds of weather."
        )
    low, high = np.percentile(truth, [1, 99])
    if high - low < 0.5 * abs(np.median(truth)):
        sentences.append(
            f"The reference's range, {rounded(low)} to {rounded(high)}, is too narrow to fix a span."
        )
    elif (goal := goal_of(found.target, found.unit)) and truth.max() < goal:
        sentences.append(
            f"The reference's range stops at {rounded(truth.max())} {found.unit}, short of the "
            f"{rounded(goal)} that the US EPA asks a co-location to reach."
        )
    return sentences
