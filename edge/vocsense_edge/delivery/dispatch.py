"""Decides which records to send next, from the time and the acknowledgements. No I/O.

New records go first. Backlog follows, oldest first, within an allowance that doubles after a quick
acknowledgement and halves after a slow one. What is not acknowledged in time is sent again. While the gateway
is silent, only new records and one old one are sent.
"""

import math

from vocsense_core import wire
from vocsense_core.ranges import Ranges
from vocsense_edge.delivery.outbox import Outbox

_FEWEST, _MOST = 100, wire.MAX_RECORDS  # in a batch of backlog
_MOST_BYTES = wire.MAX_MESSAGE_BYTES // 2
_WINDOW = 4  # batches in flight
_LIVE = 6  # the newest records, which go ahead of a backlog
_COMPRESS_FROM = 3  # records
_QUICK_S = 2.0  # a link that answers sooner can carry more without holding up live readings
_SHORTEST_WAIT_S, _LONGEST_WAIT_S = 4.0, 60.0


class Dispatch:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._released = outbox.next_id
        self._offered = outbox.next_id  # records below this have already been sent as live ones
        self._layouts_repeated: dict[int, float] = {}
        self.reconnected()

    def release(self) -> None:
        """Allow all records so far to be sent. A metered box holds records back by not calling this."""
        self._released = self._outbox.next_id

    def reconnected(self) -> None:
        self._live: dict[range, float] = {}  # in flight, with the time of sending
        self._backlog: dict[range, float] = {}
        self._allowance = _FEWEST  # records of backlog in flight
        self._wait_s = _SHORTEST_WAIT_S
        self.silent = False  # then only new records are sent, and one old one as a probe
        self.unanswered_since = math.inf

    def due(self, now: float) -> list[bytes]:
        self._expire(now)
        released = self._released
        unsent = self._outbox.pending().without([*self._live, *self._backlog, range(released, 2**63)])
        messages = self._live_messages(unsent, now) if unsent and released > self._offered else []
        self._offered = released
        while unsent and len(self._backlog) < (1 if self.silent else _WINDOW):
            room = self._allowance - sum(map(len, self._backlog))
            if room < _FEWEST:
                break
            oldest = next(iter(unsent))
            if message := self._take(
                oldest, 1 if self.silent else min(room, _MOST), unsent, self._backlog, now
            ):
                messages.append(message)
            else:
                unsent.remove(oldest)
        if messages:
            self.unanswered_since = min(self.unanswered_since, now)
        return messages

    def _live_messages(self, unsent: Ranges, now: float) -> list[bytes]:
        newest = list(unsent)[-1]
        if len(newest) > _MOST:  # otherwise one message carries it all, in order
            newest = newest[-_LIVE:]
        fresh = range(max(newest.start, self._offered), newest.stop)
        preamble = [range(i, i + 1) for i in sorted(self._outbox.preamble.values()) if i < newest.start]
        messages = []
        # `fresh` is listed again in case the records before it could not be read.
        for span in [fresh] if self.silent else [*preamble, newest, fresh]:
            while (
                span.start in unsent
                and span
                and (message := self._take(span, _MOST, unsent, self._live, now))
            ):
                messages.append(message)
                span = range(next(reversed(self._live)).stop, span.stop)
        return messages

    def acknowledged(self, ack: wire.Ack, now: float) -> None:
        settled = self._outbox.acknowledge(ack)
        for flight in (self._live, self._backlog):
            for span in [span for span in flight if not Ranges([span.start, span.stop]).without(settled)]:
                took_s = now - flight.pop(span)
                self._wait_s = min(max(self._wait_s / 2, 4 * took_s, _SHORTEST_WAIT_S), _LONGEST_WAIT_S)
                if flight is self._backlog:
                    change = 2 if took_s < _QUICK_S else 0.5
                    self._allowance = min(max(int(self._allowance * change), _FEWEST), _WINDOW * _MOST)
        if settled:
            if self.silent:  # what is still in flight will not be acknowledged
                self.reconnected()
            self.unanswered_since = math.inf
        for layout in ack.unknown_layouts:
            recently = now - self._layouts_repeated.get(layout, -math.inf) < self._wait_s
            if not recently and self._outbox.repeat_layout(layout):
                self._layouts_repeated[layout] = now
                self.release()

    def _expire(self, now: float) -> None:
        for flight in (self._live, self._backlog):
            late = [span for span, sent in flight.items() if now - sent > self._wait_s]
            for span in late:
                self.silent |= flight.pop(span) >= self.unanswered_since
            if late and flight is self._backlog:
                self._allowance, self._wait_s = _FEWEST, min(2 * self._wait_s, _LONGEST_WAIT_S)

    def _take(self, span: range, most: int, unsent: Ranges, flight: dict[range, float], now: float) -> bytes:
        batch = self._outbox.batch(span, most, _MOST_BYTES)
        if batch is None:
            return b""
        stream, first, ids, records = batch
        unsent.remove(ids)
        flight[ids] = now
        return wire.encode_message(stream, first, records, compress=len(records) >= _COMPRESS_FROM)
