"""Enrolling, revoking and renewing. The store is the record; the broker's files are written from it."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from pathlib import Path

from cryptography import x509
from sqlalchemy import Connection, delete, insert, select, update

from vocsense_core.enrolment import Enrolment
from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole
from vocsense_core.spelling import twins
from vocsense_core.times import to_datetime
from vocsense_core.topics import check_box_name
from vocsense_gateway.fleet import commands, mosquitto
from vocsense_gateway.fleet.authority import (
    BROKER,
    SITE_CERTIFICATES,
    Authority,
    expiry_ms,
    hosts_of,
    key_pem,
    new_key,
    pem,
    read_certificate,
)
from vocsense_gateway.health.status import certificate_finding
from vocsense_gateway.site import Site
from vocsense_gateway.store.store import Store
from vocsense_gateway.store.tables import certificates, revocations

_IN_FORCE = certificates.c.revoked_ms.is_(None)


def enroll(
    site: Site, store: Store, name: str, place: tuple[float, float] | None, file: Path, who: str
) -> None:
    """Write the file that makes a box. With no `place`, it is for a device that only listens to alarms."""
    if file.is_file():
        raise VocsenseError(f"{file} exists, and may hold a box's only key: remove it, or give -o.")
    try:
        _enroll(site, store, name, place, file, who)
    except BaseException:
        if file.is_file() and not file.is_symlink():
            file.unlink()  # a key that is not on record could never be revoked
        raise


def _enroll(
    site: Site, store: Store, name: str, place: tuple[float, float] | None, file: Path, who: str
) -> None:
    check_box_name(name)
    authority = Authority.of(site.folder)
    mqtt = site.settings.mqtt
    with store.write() as connection:
        _check_free(site, store, connection, name)
        if pair := twins([name], [*store.boxes.names(), *connection.scalars(select(certificates.c.holder))]):
            raise VocsenseError(f"The site has a {pair[0]}, which {name} would be mistaken for.")
        if authority is None:
            enrolment = Enrolment(box=name, host=mqtt.host, port=mqtt.port)
        else:
            key = new_key()
            certificate = authority.issue(name, key.public_key(), _expiry(site, store))
            _keep(connection, name, certificate, hears_alarms=place is None)
            enrolment = Enrolment(
                box=name,
                host=hosts_of(read_certificate(site.folder / SITE_CERTIFICATES[BROKER]))[0],
                port=mqtt.port,
                authority=pem(authority.certificate),
                certificate=pem(certificate),
                key=key_pem(key),
            )
        if place is not None:
            # Under a name that has been used, earlier readings stay where they were taken.
            store.places.add(name, *place, since_ms=store.now_ms() if store.places.history([name]) else 0)
        connection.execute(delete(revocations).where(revocations.c.holder == name))
        store.audit.add(who, "enroll", name, f"at {place[0]}, {place[1]}" if place else "to listen to alarms")
        enrolment.write(file)
        _write_rights(site, store, connection, authority)


def revoke(site: Site, store: Store, name: str, reason: str, who: str) -> None:
    with store.write() as connection:
        held = (certificates.c.holder == name) & _IN_FORCE
        if not connection.execute(
            update(certificates).where(held).values(revoked_ms=store.now_ms())
        ).rowcount:
            store.boxes.require(name)
        if name not in store.boxes.revoked():
            connection.execute(insert(revocations).values(holder=name, time_ms=store.now_ms()))
        commands.withdraw(connection, name, "The box was revoked.")
        store.audit.add(who, "revoke", name, reason)
        _write_rights(site, store, connection, Authority.of(site.folder))


def move(
    site: Site,
    store: Store,
    box: str,
    place: tuple[float, float] | None,
    since_ms: int,
    *,
    away: bool,
    note: str,
    who: str,
) -> str:
    """With no `place` and not `away`, the box is back at its last place in the field. Says where it is."""
    history = store.places.history([store.boxes.require(box)])
    if place is None and not away:
        earlier = [one.coordinates for one in history if not one.away and one.since_ms <= since_ms]
        if not earlier:
            raise VocsenseError(f"{box} has no earlier place: give --latitude and --longitude.")
        place = earlier[-1]
    with store.write():
        latitude, longitude = place or (None, None)
        moved = store.places.add(box, latitude, longitude, since_ms, away, note)
        text = f"{moved.describe()} since {to_datetime(since_ms, site.zone).isoformat()}"
        store.audit.add(who, "move", box, f"{text}. {note}".strip())
    store.rollups.catch_up()
    return text


def reachable(store: Store, names: Sequence[str]) -> list[str]:
    """`names`, checked, or where it is empty every box that has been enrolled or heard and is not revoked."""
    with store.read() as connection:
        shut_out = store.boxes.revoked()
        enrolled = set(connection.scalars(select(certificates.c.holder).where(~certificates.c.hears_alarms)))
    for name in names:
        store.boxes.require(name)
        if name in shut_out:
            raise VocsenseError(f"{name} is revoked.")
    found = list(dict.fromkeys(names)) or sorted({*enrolled, *store.boxes.heard()} - set(shut_out))
    if not found:
        raise VocsenseError("The site has no boxes yet: add one with `vocsense gateway enroll`.")
    return found


def renew_boxes(site: Site, store: Store, names: Sequence[str], who: str) -> list[str]:
    """Send new certificates for the same keys, to every box where `names` is empty. Returns the boxes."""
    authority = _required_authority(site)
    with store.write() as connection:
        rows = connection.execute(
            select(certificates).where(_IN_FORCE, ~certificates.c.hears_alarms).order_by(certificates.c.id)
        )
        newest = {row.holder: row for row in rows}
        for name in names or newest:
            if name not in newest:
                raise VocsenseError(f"{name} is not an enrolled box, so it has no certificate to renew.")
            old = x509.load_pem_x509_certificate(newest[name].pem.encode())
            certificate = authority.renew(old, _expiry(site, store))
            _keep(connection, name, certificate, hears_alarms=False)
            commands.queue(store, [name], "certificate", payload=pem(certificate).encode())
            store.audit.add(who, "renew", name, f"until {certificate.not_valid_after_utc:%Y-%m-%d}")
    return list(names or newest)


def renew_all(site: Site, store: Store, who: str) -> list[str]:
    """For every box, the broker and the gateway. Returns the boxes."""
    with store.write():  # all or none
        boxes = renew_boxes(site, store, (), who)
        _renew_site(site, store, who)
    return boxes


def _renew_site(site: Site, store: Store, who: str) -> None:
    authority = _required_authority(site)
    old = {holder: read_certificate(site.folder / file) for holder, file in SITE_CERTIFICATES.items()}
    for holder, file in SITE_CERTIFICATES.items():
        certificate = authority.renew(old[holder], _expiry(site, store))
        write_whole(site.folder / file, pem(certificate))
        store.audit.add(who, "renew", holder, f"until {certificate.not_valid_after_utc:%Y-%m-%d}")


def expiries(site: Site, store: Store) -> dict[str, int]:
    """When the certificate that each holder is using runs out."""
    if Authority.of(site.folder) is None:
        return {}
    with store.read() as connection:
        rows = connection.execute(select(certificates.c.holder, certificates.c.expires_ms).where(_IN_FORCE))
        issued: dict[str, int] = {}
        for holder, expires_ms in rows:
            issued[holder] = min(expires_ms, issued.get(holder, expires_ms))
    # A renewal counts only once the box says that it has taken it up.
    for box, (health, _) in store.records.health().items():
        if box in issued and health.certificate_expires_ms:
            issued[box] = health.certificate_expires_ms
    return issued | {
        name: expiry_ms(read_certificate(site.folder / f)) for name, f in SITE_CERTIFICATES.items()
    }


def expiring(site: Site, store: Store, now_ms: int) -> dict[tuple[str, str], str]:
    """A sentence for each holder whose certificate will soon run out."""
    found = {name: certificate_finding(site, name, ms, now_ms) for name, ms in expiries(site, store).items()}
    return {(name, ""): finding.sentences[""] for name, finding in found.items() if finding}


def _check_free(site: Site, store: Store, connection: Connection, name: str) -> None:
    if connection.scalar(select(certificates.c.id).where(certificates.c.holder == name, _IN_FORCE)):
        raise VocsenseError(
            f"{name} is enrolled already: to give it a new key, `vocsense gateway revoke` it first."
        )
    # Mosquitto checks revocations only on connecting, and rights go by name.
    since_ms, started_ms = store.boxes.revoked().get(name), mosquitto.broker_started_ms(site.folder)
    if since_ms is not None and started_ms is not None and started_ms < since_ms:
        raise VocsenseError(
            f"The revoked {name} may still be connected, and would regain rights: restart mosquitto first."
        )


def _required_authority(site: Site) -> Authority:
    authority = Authority.of(site.folder)
    if authority is None:
        raise VocsenseError(f"{site.folder} is a site on loopback, which has no certificates.")
    return authority


def _expiry(site: Site, store: Store) -> datetime:
    return to_datetime(store.now_ms()) + timedelta(days=site.settings.fleet.certificate_days)


def _keep(connection: Connection, holder: str, certificate: x509.Certificate, *, hears_alarms: bool) -> None:
    row = {"holder": holder, "pem": pem(certificate), "expires_ms": expiry_ms(certificate)}
    connection.execute(insert(certificates).values(**row, hears_alarms=hears_alarms))


def _write_rights(site: Site, store: Store, connection: Connection, authority: Authority | None) -> None:
    if authority is None:
        return
    serials = {
        x509.load_pem_x509_certificate(text.encode()).serial_number: to_datetime(ms)
        for text, ms in connection.execute(
            select(certificates.c.pem, certificates.c.revoked_ms).where(~_IN_FORCE)
        )
    }
    listeners = connection.scalars(
        select(certificates.c.holder).where(_IN_FORCE, certificates.c.hears_alarms)
    )
    mosquitto.write_rights(
        site.folder, pem(authority.revocation_list(serials)), store.boxes.revoked(), listeners
    )
