"""The gateway's side of the wire contract, in memory."""

import numpy as np

from vocsense_core import topics, wire
from vocsense_core.mqtt import Link
from vocsense_core.readings import unpack
from vocsense_core.records import Layout, Reading, layout_id


class Receiver:
    def __init__(self, epoch=1):
        self.epoch = epoch
        self.stored = {}
        self.layouts = {}
        self.messages = []

    def take(self, message):
        header = wire.decode_header(message)
        records = wire.decode_body(header, message)
        self.messages.append(records)
        for number, record in enumerate(records, header.first):
            assert self.stored.setdefault((header.stream, number), record) == record, "one key, two records"
            if isinstance(record, Layout):
                self.layouts[layout_id(record)] = record
        unknown = {r.layout for r in records if isinstance(r, Reading)} - set(self.layouts)
        return wire.Ack(
            wire.VERSION, self.epoch, [(header.stream, header.first, header.length)], list(unknown)
        )

    def drain(self, dispatch, now=0.0):
        dispatch.release()
        while messages := dispatch.due(now):
            for message in messages:
                dispatch.acknowledged(self.take(message), now)
            dispatch.release()
        return self

    def of(self, kind):
        return [record for record in self.stored.values() if isinstance(record, kind)]

    def series(self, name):
        """Times in seconds, values and flags of a quantity or a signal, in order of uptime."""
        rows = []
        for reading in sorted(self.of(Reading), key=lambda reading: reading.uptime_ms):
            block = unpack(
                self.layouts[reading.layout], [reading.time_ms], [reading.numbers], [reading.flags]
            )
            column = block.column(name)
            value = block.signal(name)[0] if column is None else block.values[0, column]
            rows.append((reading.time_ms / 1000, value, 0 if column is None else block.flags[0, column]))
        return tuple(map(np.array, zip(*rows, strict=True)))


class BrokerReceiver(Receiver):
    """The same behind a real broker."""

    def __init__(self, port, tls=None):
        super().__init__()
        self.link = Link("127.0.0.1", port, "receiver", [topics.records(topics.ANY_BOX)], tls=tls)
        while not self.link.connected:
            self.link.pump(0.1)

    def pump(self):
        for topic, message in self.link.pump(0.01):
            self.link.publish(topics.acks(topics.box_of(topic)), wire.encode_reply(self.take(message)))
        return self
