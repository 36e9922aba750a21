"""Checks of the folder, the disk, the clock and the inference library."""

import os
import pwd
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from vocsense_edge.config import BoxConfig
from vocsense_edge.doctor.findings import Finding
from vocsense_edge.folder import BoxFolder

_LEAST_FREE_MB = 50
_VOLATILE = ("tmpfs", "overlay")


def check_folder(folder: BoxFolder, config: BoxConfig) -> Iterator[Finding]:
    path, uid = folder.path, folder.path.stat().st_uid
    owner = next((user.pw_name for user in pwd.getpwall() if user.pw_uid == uid), str(uid))
    # The usual cause is a command that was run with plain sudo.
    foreign = [file.name for file in path.iterdir() if file.lstat().st_uid != uid]
    if foreign:
        text = f"{', '.join(sorted(foreign))} in {path} is not {owner}'s, as the folder is"
        yield Finding("FAIL", "permissions", text, f"Run `sudo chown -R {owner}: {path}`.")
    elif uid != os.geteuid():
        remedy = f"Check as the daemon does: `sudo -u {owner} vocsense edge doctor`."
        yield Finding("warn", "permissions", f"{path} belongs to {owner}, who is not this user", remedy)
    elif not os.access(path, os.W_OK):
        remedy = "A failing card goes read-only: look for errors in `dmesg`, and replace it."
        yield Finding("FAIL", "permissions", f"{path} cannot be written", remedy)
    else:
        yield Finding("ok", "permissions", f"{path} is {owner}'s, and can be written")
    if config.uplink.tls and folder.key.exists() and folder.key.stat().st_mode & 0o077:
        yield Finding("FAIL", "permissions", "others may read the key", f"Run `chmod 600 {folder.key}`.")


def check_disk(
    folder: BoxFolder, config: BoxConfig, mounts: Path = Path("/proc/mounts")
) -> Iterator[Finding]:
    free_mb = shutil.disk_usage(folder.path).free / 1e6
    to_come_mb = config.uplink.outbox_mb - (
        folder.outbox.stat().st_size / 1e6 if folder.outbox.exists() else 0
    )
    remedy = "Free some space, as with `sudo journalctl --vacuum-size=50M` and `sudo apt-get clean`"
    if free_mb < _LEAST_FREE_MB:
        yield Finding("FAIL", "disk", f"only {free_mb:.0f} MB is free", f"{remedy}.")
    elif free_mb < to_come_mb:
        text = f"{free_mb:.0f} MB is free, and the outbox may grow by {to_come_mb:.0f} MB"
        yield Finding("warn", "disk", text, f"{remedy}, or lower outbox_mb.")
    else:
        yield Finding("ok", "disk", f"{free_mb / 1000:.1f} GB is free")
    kinds = {Path(place): kind for _, place, kind, *_ in map(str.split, mounts.read_text().splitlines())}
    here = folder.path.resolve()
    kind = next((kinds[place] for place in (here, *here.parents) if place in kinds), "")
    if kind in _VOLATILE and not config.simulated:
        text = f"{folder.path} is on {kind}, so a reboot may lose its readings and calibrations"
        yield Finding("warn", "disk", text, "Put the folder on a lasting partition, or turn the overlay off.")


def check_clock(config: BoxConfig, synchronised: bool) -> Finding:
    if synchronised:
        return Finding("ok", "clock", "it is synchronised")
    if config.trust_clock or config.simulated:
        why = "box.toml says to trust it" if config.trust_clock else "a simulated box trusts it"
        return Finding("ok", "clock", f"it is not synchronised, and {why}")
    text = "it is not synchronised, so readings stay undated until it is, and for good after a reboot"
    remedy = "Run `sudo timedatectl set-ntp true`. With no internet, set NTP= in /etc/systemd/timesyncd.conf."
    return Finding("FAIL", "clock", text, remedy)


def check_runtime() -> Finding:
    """Imports onnxruntime in a child process, as a build for another processor dies of a signal."""
    program = "import onnxruntime; print(onnxruntime.__version__)"
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    child = subprocess.run(
        [sys.executable, "-P", "-c", program], capture_output=True, text=True, env=environment
    )
    if child.returncode == 0:
        return Finding("ok", "models", f"onnxruntime {child.stdout.strip()} loads")
    cause = (
        signal.strsignal(-child.returncode) if child.returncode < 0 else child.stderr.strip().split("\n")[-1]
    )
    remedy = (
        f"Run `sudo {sys.executable} -m pip install --upgrade 'onnxruntime!=1.21.0'`, on a 64-bit system."
    )
    return Finding("FAIL", "models", f"onnxruntime does not load: {cause}", remedy)
