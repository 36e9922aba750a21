"""Making a box's folder: the commented config, and the keys from an enrolment."""

import json
import os
import re
import tempfile
import tomllib
from pathlib import Path

from vocsense_core import electrochemical, pid
from vocsense_core.enrolment import Enrolment
from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.mqtt import is_loopback
from vocsense_edge.config import FORMAT, load_config
from vocsense_edge.delivery.uplink import box_tls
from vocsense_edge.folder import BoxFolder
from vocsense_hardware import registry

_TEMPLATE = """\
# A vocsense box; docs/box-config.md describes every key. Restart the daemon after a change.
format = {format}
box = {box}
# True runs the drivers against emulators, and labels every reading as simulated.
simulated = {simulated}
# A reading every period; the PID's value describes the last window.
period_s = 10
window_s = 60
# True only where something other than NTP keeps the clock right, such as a clock with a battery.
trust_clock = false

[uplink]
host = {host}
port = {port}
tls = {tls}
# On a metered link readings go in compressed batches, and one above its alarm level goes at once.
metered = false
# alarm_levels = {{ voc = 200 }}  # in the box's units: ppb, and µg/m³ for particles
# Room for records on the card: 1000 MB holds over a year of this box.
outbox_mb = 1000

[routines]
# A zero passes within this, a span and a check within these shares of the gas.
zero_limit_ppb = 10
span_limit_percent = 10
check_limit_percent = 30
# check_days = 30  # otherwise 60 for the PID, and 90 for a cell
# True where calibration gas flows over every sensor, the humidity sensor too. A cap covers one only.
shared_manifold = false

"""
_KEYS = ("box", "host", "port", "tls")


def provision_box(folder: BoxFolder, enrolment: Enrolment, *, simulated: bool = False) -> bool:
    """Make the folder, or give an existing box a new enrolment and leave the rest. True for a new one."""
    tls = bool(enrolment.certificate)
    values = dict(zip(_KEYS, (enrolment.box, enrolment.host, enrolment.port, tls), strict=True))
    new = not folder.config.exists()
    if new:
        words = {key: json.dumps(value) for key, value in (values | {"simulated": simulated}).items()}
        parts = [pid.TEMPLATE, electrochemical.TEMPLATE, registry.TEMPLATE]
        text = _TEMPLATE.format(format=FORMAT, **words) + "\n".join(parts)
        if not (tls or is_loopback(enrolment.host)):
            text = text.replace(
                "tls = false\n",
                "tls = false\n# Remove the # to send without TLS.\n# allow_plain_text = true\n",
            )
    else:
        text = _reenrolled_config(folder, values)
    keys = {"authority": enrolment.authority, "certificate": enrolment.certificate, "key": enrolment.key}
    if tls:
        with tempfile.TemporaryDirectory() as scratch:  # keys that work are not replaced by ones that do not
            trial = BoxFolder(Path(scratch))
            for name, pem in keys.items():
                getattr(trial, name).write_text(pem)
            try:
                box_tls(trial)
            except VocsenseError as error:
                raise VocsenseError(
                    "The enrolment's certificates or key are damaged: copy it again."
                ) from error
    folder.path.mkdir(0o700, parents=True, exist_ok=True)
    if tls:
        for name, pem in keys.items():
            write_whole(getattr(folder, name), pem, secret=name == "key")
    write_whole(folder.config, text)
    if os.geteuid() == 0:  # under sudo, the files must still be the daemon's
        owner = folder.path.stat()
        for name in ("config", *(keys if tls else ())):
            os.chown(getattr(folder, name), owner.st_uid, owner.st_gid)
    return new


def _reenrolled_config(folder: BoxFolder, values: dict[str, object]) -> str:
    old = load_config(folder)
    if old.box != values["box"] and folder.outbox.exists():
        raise VocsenseError(
            f"{folder.path} holds the readings and calibrations of {old.box}, not {values['box']}: "
            "let it deliver its backlog, then move the folder away."
        )
    text = folder.config.read_text(encoding="utf-8-sig")
    for key, value in values.items():
        # The first `port` is the broker's; a serial device's is text.
        line = rf"(?m)^{key}\s*=\s*{'[0-9]' if key == 'port' else ''}.*$"
        text = re.sub(line, f"{key} = {json.dumps(value)}".replace("\\", r"\\"), text, count=1)
    table = tomllib.loads(text)
    if any((table | table.get("uplink", {})).get(key) != value for key, value in values.items()):
        raise VocsenseError(f"{folder.config} needs a line each for box, and host, port and tls in [uplink].")
    return text
