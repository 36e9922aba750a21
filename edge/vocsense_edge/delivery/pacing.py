"""When a box sends: at once, or on a metered link in batches unless a reading is above its alarm level."""

from vocsense_core.flags import AT_LEAST, may_alarm
from vocsense_core.readings import Block
from vocsense_edge.config import Uplink


class Pacing:
    def __init__(self, settings: Uplink, now: float) -> None:
        self._settings = settings
        self._sent_s = now
        self._urgent = True  # the first reading shows that the box is up

    def due(self, reading: Block, now: float) -> bool:
        if not self._settings.metered:
            return True
        # The first reading back below its level goes at once too, so that the alarm can end.
        was_urgent = self._urgent
        self._urgent = any(_above(reading, *pair) for pair in self._settings.alarm_levels.items())
        if self._urgent or was_urgent or now - self._sent_s >= 60 * self._settings.batch_minutes:
            self._sent_s = now
        return self._sent_s == now


def _above(reading: Block, quantity: str, level: float) -> bool:
    column, peak = reading.column(quantity), reading.peak(quantity)
    flags = int(reading.flags[0, column])
    high = reading.values[0, column] >= level or (peak is not None and peak[0] >= level)
    return bool(high or flags & AT_LEAST) and may_alarm(flags)
