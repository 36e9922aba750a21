"""One box from enrolment to revocation, by the commands, through the real daemons and mosquitto with TLS."""

import json
import shlex

import numpy as np
import pytest

from support import servers
from support.boxes import line_model
from vocsense_core.models import model_id
from vocsense_core.records import Routine
from vocsense_edge.certificate import expiry_ms

QUICK = """
box = "b1"
simulated = true
period_s = 1
window_s = 3
uplink = {{ port = {port}, tls = true }}
routines = {{ stable_s = 3, clear_s = 1, patience_s = 90 }}
pid = {{ serial = "P1" }}
device = [{{ type = "ads1115", channels = {{ pid_mv = 0 }}, rate_hz = 50 }}]
"""


def test_enrol_zero_span_capture_train_push_roll_back_recalibrate_renew_revoke(network, vocsense):
    root, box = network.root, network.enroll("b1")
    box.config.write_text(QUICK.format(port=network.port))
    # Millivolts at once, to spare the wait for a sensor's lag: 70 mV and 33 mV a ppm, unlike the datasheet.
    box.air.write_text("pid_mv = 86.5")
    valve = f'echo "pid_mv = $((70000 + 33 * ${{VOCSENSE_PPB:-500}}))e-3" > {shlex.quote(str(box.air))}'
    gas = ["--yes", "--technician", "T", "--cylinder", "C", "--expiry", "2099-01-01", "--gas-command", valve]
    edge_run = servers.Daemon([*servers.VOCSENSE, "edge", "run", "--folder", box.path], root / "box.log")
    gateway_run = servers.Daemon(
        [*servers.VOCSENSE, "gateway", "run", network.folder, "--http-port", servers.free_port()],
        root / "gateway.log",
    )

    def edge(*words):
        return vocsense("edge", *words, "--folder", box.path).stdout

    with gateway_run, edge_run, network.site.open_store() as store:

        def newest(wanted=lambda block: True):
            def found():
                block = next(iter(store.readings.newest().values()), None)
                return block if block and wanted(block) else None

            return servers.wait_until(found, "a reading")

        def made_by(model):
            return newest(lambda block: block.layout.quantities[0].calibration.partition("+")[2] == model)

        assert newest().values[0, 0] == pytest.approx(21.5 / 0.030, rel=0.1)
        edge("zero", *gas)
        edge("span", "--ppb", 1000, *gas)
        edge("capture", root / "capture", "--ppb", "0,2000,1000", "--windows", 5, *gas)
        vocsense("calibrator", "train", "--windows", root / "capture", "-o", root / "voc.onnx")
        trained = model_id((root / "voc.onnx").read_bytes())
        assert "done" in network.gateway("push", root / "voc.onnx", "b1", "--wait", 120)
        made_by(trained)
        servers.wait_until(lambda: newest().values[0, 0] == pytest.approx(500, rel=0.02), "the gas to clear")
        assert [filed.record.kind for filed in store.records.find(Routine)] == ["zero", "span", "capture"]

        (root / "other.onnx").write_bytes(line_model(serials={"voc": "P2"}))
        assert "P2" in network.gateway("push", root / "other.onnx", "--all", "--wait", 120, status=1)
        assert json.loads(edge("status", "--json"))

        edge_run.stop()
        (root / "double.onnx").write_bytes(line_model(gain=2))
        assert "waiting" in network.gateway("push", root / "double.onnx", "b1")
        edge_run.start()
        assert made_by(model_id(line_model(gain=2))).values[0, 0] == pytest.approx(1000, rel=0.02)
        network.gateway("rollback", "voc", "b1", "--wait", 120)
        last = made_by(trained)

        (root / "triple.onnx").write_bytes(line_model(gain=3))
        network.gateway("recalibrate", "b1", root / "triple.onnx", "--from", "2020-01-01")
        moment = int(last.time_ms[0]), int(last.time_ms[0]) + 1
        (after,), (before,) = (store.readings.blocks("b1", *moment, recalibrated=on) for on in (True, False))
        np.testing.assert_allclose(after.values, 1500, rtol=0.02)
        np.testing.assert_array_equal(before.values, last.values)

        expired_ms = expiry_ms(box)
        network.gateway("renew", "--all")
        servers.wait_until(lambda: expiry_ms(box) > expired_ms, "the renewed certificate")
        network.broker.stop()
        network.broker.start()
        heard_ms = int(newest().time_ms[0])
        newest(lambda block: block.time_ms[0] > heard_ms + 2000)
        network.gateway("revoke", "b1")
        network.broker.stop()
        network.broker.start()
        servers.wait_until(lambda: "certificate" in edge("status"), "the box to be refused")
        actions = {entry.action for entry in store.audit.entries()}
        assert actions >= {"enroll", "push", "install refused", "rollback", "recalibrate", "renew", "revoke"}

    logs = edge_run.log.read_text() + gateway_run.log.read_text()
    assert "Traceback" not in logs
    assert box.key.read_text().splitlines()[1] not in logs
