"""A scene played through real drivers, outboxes, a broker and a gateway, on one simulated clock."""

import logging
import math
import signal
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import click
import msgspec
import pandas as pd
from rich.progress import Progress

from vocsense.demo.scene import DemoBox, Scene
from vocsense_analysis.forecast.history import NetworkHistory
from vocsense_core.commands import note, progress_bar
from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.times import HOUR_S, to_datetime
from vocsense_edge.config import BoxConfig
from vocsense_edge.simulation import SimulatedBox
from vocsense_gateway.forecasts import models
from vocsense_gateway.ingest.importing import import_series
from vocsense_gateway.runtime.daemon import Gateway
from vocsense_gateway.site import Site
from vocsense_gateway.web.server import WebServer
from vocsense_training.forecast.train import train

_REHEARSED_HOURS = 30  # forecasts issued before the start, so that every horizon has a score to show
_KEPT_HISTORY = pd.Timedelta(days=90)
_CALIBRATION_S = 900  # a zero, a span and the wait for the gas to clear
_STRIDE_S = 600


def perform(scene: Scene, folder: Path, http_port: int | None, speed: float) -> None:
    """With no `http_port`, play the scene flat out and return. Otherwise serve it until interrupted."""
    site = Site.create(folder, **scene.settings)
    for name, content in scene.files.items():
        write_whole(folder / name, content)
    with ExitStack() as stack:
        devices = logging.getLogger("vocsense_hardware")
        stack.callback(devices.setLevel, devices.level)
        devices.setLevel(logging.ERROR)  # they are unplugged on purpose
        stage = stack.enter_context(closing(Stage(scene, site, http_port)))
        with progress_bar() as bar:
            stage.prepare(bar)
            # A scene that goes on for ever is in the present, and first catches up with it.
            ahead_s = (
                scene.end_s if http_port is None else time.time() if math.isinf(scene.end_s) else stage.now
            )
            task, first_s = bar.add_task("Running the boxes", total=ahead_s - stage.now), stage.now
            while stage.now < ahead_s:
                stage.advance(min((stage.now // _STRIDE_S + 1) * _STRIDE_S, ahead_s))
                bar.update(task, completed=stage.now - first_s)
        if http_port is None:
            end = to_datetime(1000 * stage.now)
            click.echo(
                f"Stored all the simulated boxes' readings up to {end:%Y-%m-%d %H:%M} UTC in {folder}."
            )
            return
        with suppress(KeyboardInterrupt):
            signal.signal(signal.SIGTERM, signal.default_int_handler)
            click.echo(f"The dashboard is at {stage.url} (Ctrl-C stops it).")
            _keep_pace(stage, scene.end_s, speed)


def _keep_pace(stage: Stage, end_s: float, speed: float) -> None:
    began, first_s = time.monotonic(), stage.now
    while stage.now < end_s:
        time.sleep(1)
        stage.advance(min(first_s + speed * (time.monotonic() - began), stage.now + _STRIDE_S, end_s))
    note("The boxes have reached the end, and the clock has stopped.")
    while True:
        time.sleep(1)
        stage.gateway.settle()


class Stage:
    def __init__(self, scene: Scene, site: Site, http_port: int | None) -> None:
        self._scene, self._site = scene, site
        self.now = float(scene.start_s - HOUR_S * _REHEARSED_HOURS)
        self._open = ExitStack()
        self._boxes: list[tuple[DemoBox, SimulatedBox]] = []
        self.gateway = gateway = self._open.enter_context(
            Gateway(site, lambda: self.now, mqtt_port=0, ticking=False)
        )
        self.url = ""
        if http_port is not None:
            self.url = self._open.enter_context(
                WebServer(site, gateway.store, port=http_port, vitals=gateway.vitals)
            ).url

    def close(self) -> None:
        self._open.close()

    def prepare(self, bar: Progress) -> None:
        for post in self._scene.boxes:
            self.gateway.store.places.add(post.name, *post.place)
        if self._scene.history is not None:
            self._rehearse(self._scene.history.frame, self._scene.history.units, bar)
        self.now = self._scene.start_s
        for seed, post in enumerate(bar.track(self._scene.boxes, description="Calibrating the boxes")):
            self._boxes.append((post, self._commission(post, seed)))

    def advance(self, until_s: float) -> None:
        for post, box in self._boxes:
            while box.clock.now < until_s:
                absent = post.unplugged(box.clock.now)
                for label, emulator in box.rig.emulators.items():
                    emulator.unplugged = label in absent
                box.advance(min(box.next_period_s(), until_s))
        self.now = until_s
        for _, box in self._boxes:
            box.pump()  # all send before any waits
        for _, box in self._boxes:
            box.drain()
        self.gateway.settle()

    def _rehearse(self, frame: pd.DataFrame, units: dict[str, str], bar: Progress) -> None:
        """Import the history, its last hours one by one under a forecaster trained on those before."""
        store, cut = self.gateway.store, pd.Timestamp(self.now, unit="s", tz="UTC")
        task = bar.add_task("Training a forecaster on the history", total=None)
        earlier = frame[frame["time"].between(cut - _KEPT_HISTORY, cut, inclusive="left")]
        if len(earlier):
            import_series(store, earlier, units)
            self._train(earlier, units)
        bar.remove_task(task)
        later = frame[frame["time"] >= cut]
        for hour, rows in bar.track(later.groupby(later["time"].dt.floor("h")), description="Forecasting"):
            self.now = min(hour.timestamp() + HOUR_S + _STRIDE_S, self._scene.start_s)
            import_series(store, rows, units)
            self.gateway.leader.jobs.cycle.tick(store.now_ms())

    def _train(self, frame: pd.DataFrame, units: dict[str, str]) -> None:
        if self._scene.forecast is None:
            return
        places = {post.name: post.place for post in self._scene.boxes}
        stations = pd.DataFrame.from_dict(places, orient="index", columns=["latitude", "longitude"])
        path = self._site.folder / "forecaster.onnx"
        try:
            history = NetworkHistory.from_table(frame[frame["station"].isin(places)], stations, units)
            write_whole(
                path, train(history, self._scene.forecast, quick=True, simulated=self._scene.simulated).data
            )
            checked = models.read_checked(self._site, self.gateway.store, path)
        except VocsenseError as error:
            note(f"The forecast will be persistence. {error}")
            return
        models.deploy(self._site, self.gateway.store, *checked, "demo")

    def _commission(self, post: DemoBox, seed: int) -> SimulatedBox:
        settings = {**post.config, "box": post.name, "uplink": {"port": self.gateway.mqtt_port}}
        config = msgspec.convert(settings, BoxConfig)
        folder = self._site.folder / "boxes" / post.name
        start_s = self.now - _CALIBRATION_S * len(post.spans_ppb)
        box = SimulatedBox(folder, config, start_s, post.air, seed=seed, step_s=post.step_s)
        self._open.callback(box.close)
        for model in post.models:
            try:
                box.install(model)
            except VocsenseError as error:
                note(f"{post.name} keeps its datasheet values. {error}")
        for quantity, ppb in post.spans_ppb.items():
            box.calibrate(quantity, ppb)
        return box
