"""A metered box on simulated time, against the site. In a process of its own, so that its memory is a box's.

Run as `python -m benchmarks.box.week FOLDER DAYS MODEL...`; it prints JSON.
"""

import json
import math
import socket
import struct
import sys
import time
from pathlib import Path

from msgspec.structs import replace

from vocsense_core.times import DAY_S, HOUR_S
from vocsense_edge.config import load_config
from vocsense_edge.folder import BoxFolder
from vocsense_edge.simulation import SimulatedBox

_SEGMENT, _HEADERS = 1400, 52  # bytes; IPv4 and TCP with timestamps
_RECONNECTS = 24  # a day


def proc_number(path: str, key: str) -> int:
    return next(int(line.split()[1]) for line in Path(path).read_text().splitlines() if line.startswith(key))


def wire_bytes(box: SimulatedBox) -> int:
    """Both ways, as the kernel counted this connection, with headers as if in a cellular link's segments."""
    info = box.uplink.link._client.socket().getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 144)
    sent, received, segments_out, segments_in = struct.unpack_from("QQII", info, 120)
    segments = segments_out + segments_in + 2 * math.ceil((sent + received) / _SEGMENT)
    return sent + received + _HEADERS * segments


def main(folder: Path, days: float, models: list[Path]) -> dict[str, object]:
    config = load_config(BoxFolder(folder))
    # Emulators are slow at their real pace: here they hand over a period at a time.
    devices = tuple(replace(device, period_s=10) for device in config.device)
    uplink = replace(config.uplink, metered=True, alarm_levels={"voc": 500})
    start_s = (time.time() - days * DAY_S) // HOUR_S * HOUR_S
    box = SimulatedBox(folder, replace(config, device=devices, uplink=uplink), start_s, step_s=10)
    for model in models:
        box.install(model.read_bytes(), force=True)
    while not box.uplink.link.connected:
        box.pump(0.1)
    handshake = wire_bytes(box)
    resident, traffic = [], 0
    for hour in range(round(days * 24)):
        before = wire_bytes(box)
        for batch in range(1, 13):
            box.advance(start_s + HOUR_S * hour + 300 * batch)
            box.drain()
        assert box.uplink.link.connections == 1
        traffic += wire_bytes(box) - before
        resident.append(proc_number("/proc/self/status", "VmRSS") / 1024)
    box.close()
    held = (folder / "outbox.db").stat().st_size

    # An hour as the daemon writes it, with every commit synced.
    box = SimulatedBox(
        folder, replace(config, device=devices), box.clock.now - HOUR_S, step_s=10, durable=True
    )
    before = proc_number("/proc/self/io", "write_bytes")
    for _ in range(360):
        box.advance(box.next_period_s())
        box.drain()
    box.close()
    return {
        "resident_mib": resident,
        "wire_a_day": traffic / days + _RECONNECTS * handshake,
        "held_a_day": held / days,
        "room": config.uplink.outbox_mb * 1e6,
        "written_a_day": 24 * (proc_number("/proc/self/io", "write_bytes") - before),
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]), float(sys.argv[2]), [Path(name) for name in sys.argv[3:]])))
