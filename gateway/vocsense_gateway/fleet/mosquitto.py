"""The site's `broker` folder: all that mosquitto needs, so that it can be copied to another machine."""

import getpass
import os
import re
import signal
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

from vocsense_core import topics, wire
from vocsense_core.files import write_whole
from vocsense_core.mqtt import is_loopback
from vocsense_gateway.config.fleet import FleetSettings
from vocsense_gateway.fleet.authority import (
    BROKER,
    GATEWAY,
    SITE_CERTIFICATES,
    Authority,
    alternative_names,
    new_key,
    pem,
    write_pair,
)

CONFIG_FILE = Path("broker/mosquitto.conf")
_PID_FILE = Path("broker/mosquitto.pid")

_CONFIG = """\
# Start it with: mosquitto -c {folder}/mosquitto.conf
# Run it as the user who owns the site: only that user can read its key.
user {user}
pid_file {folder}/mosquitto.pid

listener {port}{address}
cafile {folder}/authority.crt
certfile {folder}/broker.crt
keyfile {folder}/broker.key
crlfile {folder}/revoked.crl
require_certificate true
use_identity_as_username true
allow_anonymous false
acl_file {folder}/rights.acl

set_tcp_nodelay true
max_packet_size {packet}
# Boxes resend whatever the gateway has not acknowledged, so the broker need keep nothing across a restart.
persistence false
max_queued_messages 100000
max_queued_bytes 268435456
"""


def secure_site(folder: Path, hosts: Sequence[str], port: int) -> None:
    """Write a new authority, keys for gateway and broker, and the broker's configuration."""
    alternative_names(hosts)  # refuse a bad name before anything is written
    now = datetime.now(UTC)
    authority = Authority.create(folder, now)
    until = now + timedelta(days=FleetSettings().certificate_days)
    # Loopback too, for a gateway on the broker's machine.
    for holder, names in ((GATEWAY, []), (BROKER, list(dict.fromkeys([*hosts, "localhost", "127.0.0.1"])))):
        key = new_key()
        write_pair(
            folder / SITE_CERTIFICATES[holder], authority.issue(holder, key.public_key(), until, names), key
        )
    broker = (folder / CONFIG_FILE).parent.resolve()
    write_whole(broker / "authority.crt", pem(authority.certificate))
    config = _CONFIG.format(
        folder=broker,
        user=getpass.getuser(),
        port=port,
        address=f" {hosts[0]}" if all(map(is_loopback, hosts)) else "",
        packet=wire.MAX_MODEL_BYTES + 4096,
    )
    write_whole(folder / CONFIG_FILE, config)
    write_rights(folder, pem(authority.revocation_list({})), shut_out=[], hear_alarms=[])


def write_rights(
    folder: Path, revocation_list: str, shut_out: Iterable[str], hear_alarms: Iterable[str]
) -> None:
    lines = [
        "# Written by `vocsense gateway enroll` and `revoke`, which replace any edits.",
        f"pattern write {topics.records('%u')}",
        f"pattern read {topics.acks('%u')}",
        f"pattern read {topics.commands('%u')}",
        f"user {GATEWAY}",
        f"topic readwrite {topics.ROOT}/#",
    ]
    lines += [f"user {name}\ntopic read {topics.ALARMS}/#" for name in sorted(hear_alarms)]
    # The revocation list stops the next connection; this stops the one that is open.
    lines += [f"user {name}\ntopic deny #" for name in sorted(shut_out)]
    broker = (folder / CONFIG_FILE).parent
    write_whole(broker / "rights.acl", "\n".join([*lines, ""]), secret=True)
    write_whole(broker / "revoked.crl", revocation_list)


def reload_broker(folder: Path) -> bool:
    """Have the site's broker read its files again. False where it does not run on this machine."""
    pid = _running_broker(folder)
    if pid is not None:
        os.kill(pid, signal.SIGHUP)
    return pid is not None


def broker_started_ms(folder: Path) -> int | None:
    """None where the site's broker does not run on this machine."""
    return None if _running_broker(folder) is None else (folder / _PID_FILE).stat().st_mtime_ns // 10**6


def _running_broker(folder: Path) -> int | None:
    try:
        pid = int((folder / _PID_FILE).read_text())
        process = Path(f"/proc/{pid}")
        # A killed broker leaves its file behind, and another process may have its number by now.
        words = map(os.fsdecode, (process / "cmdline").read_bytes().split(b"\0"))
        config = (folder / CONFIG_FILE).resolve()
        named = any((process / "cwd" / w).resolve() == config for w in words if w.endswith(config.name))
        return pid if named and (process / "comm").read_text().strip() == "mosquitto" else None
    except OSError, ValueError:
        return None


def relocate(folder: Path) -> None:
    """Point the broker's configuration, which needs absolute paths, at a site that has moved to `folder`."""
    path = folder / CONFIG_FILE
    if path.exists():
        config = path.read_text(encoding="utf-8")
        if old := re.search(r"^pid_file (.+)/mosquitto\.pid$", config, re.MULTILINE):
            write_whole(path, config.replace(f"{old[1]}/", f"{path.parent.resolve()}/"))
