"""Work on a site while its gateway is not running: making it, and retrying records that were set aside."""

from collections.abc import Sequence
from pathlib import Path

from vocsense_core.errors import VocsenseError
from vocsense_gateway.alarms.monitor import LevelMonitor
from vocsense_gateway.fleet.mosquitto import secure_site
from vocsense_gateway.ingest.ingest import Ingest
from vocsense_gateway.site import SETTINGS_FILE, Site
from vocsense_gateway.store.lease import Lease
from vocsense_gateway.store.schema import MissingStore
from vocsense_gateway.store.store import Store


def create_site(
    folder: Path,
    hosts: Sequence[str],
    port: int | None,
    name: str | None,
    zone: str | None,
    url: str | None,
    who: str,
) -> Site:
    """With `hosts`, it has keys and a mosquitto configuration; without, it serves this machine alone."""
    mqtt: dict[str, object] = {"port": port}
    if hosts:
        files = {
            "authority": "keys/authority.crt",
            "certificate": "keys/gateway.crt",
            "key": "keys/gateway.key",
        }
        mqtt = {"embedded": False, "port": port or 8883, **files}
    site = Site.create(folder, name=name or folder.resolve().name, zone=zone, mqtt=mqtt, store={"url": url})
    try:
        with site.open_store() as store:
            if hosts:
                secure_site(folder, hosts, site.settings.mqtt.port)
            store.audit.add(who, "init", "site")
    except BaseException:
        (folder / SETTINGS_FILE).unlink()  # so that the command can be given again
        raise
    return site


def replace_missing_store(folder: Path, who: str) -> bool:
    """Start an empty store if the folder is a site that has lost its own. Returns whether it did."""
    if not (folder / SETTINGS_FILE).exists():
        return False
    site = Site(folder)
    try:
        site.open_store().close()
    except MissingStore:
        with site.open_store(create=True) as store:
            store.audit.add(who, "init", "site", "An empty store, in place of a missing one.")
        return True
    return False


def retry_set_aside(site: Site, store: Store) -> int:
    """Returns how many readings were stored. Those near a level are judged when the gateway next runs."""
    lease = Lease(store, seconds=0)
    if (term := lease.take()) is None:
        raise VocsenseError("Stop the gateway first: only one may file records at a time.")
    try:
        fenced = store.fenced(term)
        ingest = Ingest(fenced, LevelMonitor(fenced, site.settings.alarms))
        ingest.retry_set_aside()
    finally:
        lease.release()
    store.rollups.catch_up()
    return ingest.counts["readings"]
