"""First an outage in simulated time, which leaves backlogs on the cards; then real daemons on those cards."""

import random
import resource
import shutil
import subprocess
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import msgspec
from sqlalchemy import select

from support import servers
from support.chaos.judge import Verdict, check
from support.fake_box import means_behind
from vocsense_core.ranges import Ranges
from vocsense_core.times import DAY_S, HOUR_S
from vocsense_edge.clock import VirtualClock
from vocsense_edge.simulation import SimulatedBox
from vocsense_gateway.site import Site
from vocsense_gateway.store.tables import streams

_BOX = """\
box = "{name}"
simulated = true
period_s = {period_s}
window_s = {period_s}
uplink = {{ port = {port} }}
pid = {{ serial = "P1", zero_mv = 65, mv_per_ppm = 30 }}
device = [
    {{ type = "ads1115", channels = {{ pid_mv = 0 }}, rate_hz = {rate_hz}, period_s = {device_s} }},
    {{ type = "sht4x", period_s = {device_s} }},
]
"""
_OUTAGE_PERIOD_S = 120
# A card, and the box that it says it is.
CARDS = {"outage": "outage", "clock": "clock", "original": "twin", "clone": "twin"}


@dataclass(frozen=True)
class ChaosRun:
    folder: Path
    seed: int
    kills: int
    outage_days: float
    say: Callable[[str], object] = print

    def run(self) -> tuple[list[Verdict], Counter[str]]:
        """Verdicts after the kills and after a restore, and how many of what were killed."""
        broker = servers.mosquitto(self.folder)
        mqtt = {"embedded": False, "port": broker.port}
        site = Site.create(self.folder / "site", mqtt=mqtt, web={"port": servers.free_port()})
        self._fill_cards(broker.port)
        command = [*servers.VOCSENSE, "gateway", "run", site.folder]
        gateway = servers.Daemon(command, self.folder / "gateway.log", site.settings.web.port)
        boxes = {}
        for card in CARDS:
            self._configure(card, broker.port, 1)
            command = [*servers.VOCSENSE, "edge", "run", "--folder", self.folder / card]
            boxes[card] = servers.Daemon(command, self.folder / f"{card}.log")
        with broker, gateway:
            with ExitStack() as running:
                for box in boxes.values():
                    running.enter_context(box)
                killed = self._kill_at_random(site, broker, gateway, boxes)
                self._fill_disk(site, gateway)
            # Judged before the restore too, since the resending after it would mend any loss.
            verdicts = [self._judge(site)]
            self._restore(site, gateway)
            return [*verdicts, self._judge(site)], killed

    def _judge(self, site: Site) -> Verdict:
        for card in CARDS:  # what each took in its last moments
            with closing(SimulatedBox(self.folder / card, None, time.time())) as box:
                box.drain()
        verdict = Verdict()
        with site.open_store() as store:
            servers.wait_until(lambda: not means_behind(store, 2**42), "the means")
            for name in dict.fromkeys(CARDS.values()):
                check(store, name, [self.folder / card for card in CARDS if CARDS[card] == name], verdict)
        return verdict

    def _configure(self, card: str, port: int, period_s: int) -> None:
        (self.folder / card).mkdir(exist_ok=True)
        device_s, rate_hz = min(period_s, 60), 10 if period_s == 1 else 1
        text = _BOX.format(name=CARDS[card], port=port, period_s=period_s, device_s=device_s, rate_hz=rate_hz)
        (self.folder / card / "box.toml").write_text(text)

    def _fill_cards(self, port: int) -> None:
        hour_s = time.time() // HOUR_S * HOUR_S - HOUR_S

        def boot(card: str, period_s: int, hours_ago: float, **clock: float) -> closing[SimulatedBox]:
            self._configure(card, port, period_s)
            started = VirtualClock(hour_s - HOUR_S * hours_ago, **clock)
            seed = self.seed + list(CARDS).index(card)
            return closing(
                SimulatedBox(self.folder / card, None, 0, seed=seed, step_s=period_s, clock=started)
            )

        def run(box: SimulatedBox, hours: float) -> None:
            box.advance(box.clock.now + HOUR_S * hours)

        with boot("outage", _OUTAGE_PERIOD_S, 24 * self.outage_days) as box:
            box.advance(hour_s)
        with boot("clock", 20, 7, synchronised=False, error_s=-90 * DAY_S) as box:
            run(box, 0.5)  # a boot that never learns the time
        with boot("clock", 20, 6, synchronised=False, error_s=-90 * DAY_S + 7) as box:
            run(box, 1.5)
            for error_s in (0, 1200, -600, 0):  # synchronised at last, then stepped by a bad time server
                box.clock.synchronised, box.clock.error_s = True, error_s
                run(box, 1)
        with boot("original", 20, 4) as box:
            run(box, 1.4)
        shutil.copytree(self.folder / "original", self.folder / "clone")
        for card, period_s in (("original", 20), ("clone", 30)):
            with boot(card, period_s, 2.5) as box:
                run(box, 2.5 if card == "original" else 1.9)
        self.say(f"The cards hold an outage of {self.outage_days:g} days, clock steps and a clone.")

    def _kill_at_random(
        self, site: Site, broker: servers.Daemon, gateway: servers.Daemon, boxes: dict[str, servers.Daemon]
    ) -> Counter[str]:
        chance = random.Random(self.seed)
        # A gateway takes longest to start, so it dies least often.
        kinds = (["box", "broker", "gateway", "box", "broker"] * self.kills)[: self.kills]
        chance.shuffle(kinds)
        in_backlog = delivered = 0
        for done, kind in enumerate(kinds):
            if done == len(kinds) // 2:
                self._command("backup", site.folder, "-o", self.folder / "backup.tar.gz")
            # The backlog would be gone in a second, so while it lasts each kill is timed to land in it.
            draining = delivered < self.outage_days * DAY_S / _OUTAGE_PERIOD_S
            if draining:
                delivered = self._wait_for_more(site, delivered)
                in_backlog += 1
            else:
                time.sleep(chance.uniform(0, 0.5))
            box = boxes["outage" if draining else chance.choice(list(CARDS))]
            victim = {"broker": broker, "gateway": gateway}.get(kind, box)
            if victim.process.poll() is not None:
                raise RuntimeError(f"A {kind} ended by itself:\n{victim.log.read_text()}")
            victim.kill()
            victim.start()
            if done % 10 == 9:  # let work get under way again, for the next kills to interrupt
                self._wait_to_hear(site, {chance.choice(list(CARDS.values()))})
        self.say(f"Killed {self.kills} processes, {in_backlog} of them as the outage's backlog came in.")
        return Counter(kinds)

    def _fill_disk(self, site: Site, gateway: servers.Daemon) -> None:
        """The kernel refuses the gateway's writes past a size that leaves room only for its log."""
        self._wait_to_hear(site, set(CARDS.values()))
        logged = gateway.log.stat().st_size
        wal = (site.folder / "store.db-wal").stat().st_size
        limits = resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (min(logged + 16_384, wal), limits[1]))
        servers.wait_until(lambda: b"cannot be used" in gateway.log.read_bytes()[logged:], "a failed write")
        time.sleep(3)
        resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, limits)
        self._wait_to_hear(site, set(CARDS.values()))
        self.say("The gateway carried on after its disk was full.")

    def _restore(self, site: Site, gateway: servers.Daemon) -> None:
        gateway.kill()
        shutil.rmtree(site.folder)
        self._command("restore", site.folder, self.folder / "backup.tar.gz")
        gateway.start()
        self.say("The site was deleted, and restored from a backup made half way through.")

    @staticmethod
    def _wait_for_more(site: Site, before: int) -> int:
        """Until the store has more than this many records of the box that had the outage."""
        query = select(streams.c.received).where(streams.c.box == "outage")
        deadline = time.monotonic() + 300
        with site.open_store() as store:
            while time.monotonic() < deadline:
                with store.read() as connection:
                    stored = [Ranges(msgspec.msgpack.decode(data)) for data in connection.scalars(query)]
                if (count := sum(len(span) for ranges in stored for span in ranges)) > before:
                    return count
                time.sleep(0.005)
        raise TimeoutError("gave up waiting for the backlog")

    @staticmethod
    def _wait_to_hear(site: Site, names: set[str]) -> None:
        with site.open_store() as store:
            since_ms = store.now_ms()
            servers.wait_until(
                lambda: (
                    names <= {box for box, heard_ms in store.boxes.heard().items() if heard_ms > since_ms}
                ),
                f"{names} to be heard",
            )

    @staticmethod
    def _command(*words: object) -> None:
        subprocess.run(
            [*servers.VOCSENSE, "gateway", *map(str, words)], check=True, stdout=subprocess.DEVNULL
        )
