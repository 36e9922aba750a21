"""The box's TLS certificate: its expiry, and installing a renewed one for the same key."""

import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

from vocsense_core.errors import VocsenseError
from vocsense_core.files import replacing
from vocsense_core.mqtt import NO_CHECK_TIME, tls_context
from vocsense_edge.folder import BoxFolder


def expiry_ms(folder: BoxFolder) -> int | None:
    """None for a certificate that the site's authority did not sign."""
    try:
        return _expiry_ms(_verified_fields(folder, folder.certificate))
    except VocsenseError:
        return None


def renew(folder: BoxFolder, box: str, pem: bytes, now: float | None) -> int:
    """Returns the new expiry. The old certificate stays unless the new one passes every check."""
    try:
        with replacing(folder.certificate) as draft:
            draft.write_bytes(pem)
            seen = _verified_fields(folder, draft)
            if (("commonName", box),) not in seen["subject"]:
                raise VocsenseError(f"The certificate is not made out to {box}.")
            if now is not None and _expiry_ms(seen) < 1000 * now:
                raise VocsenseError(f"The certificate expired on {seen['notAfter']}.")
    except OSError as error:
        raise VocsenseError(f"The certificate cannot be saved: {error.strerror}.") from error
    return _expiry_ms(seen)


def _expiry_ms(seen: Any) -> int:
    return 1000 * ssl.cert_time_to_seconds(seen["notAfter"])


def _verified_fields(folder: BoxFolder, certificate: Path) -> Any:
    """Verifies and parses a certificate by an in-memory handshake, the only way that `ssl` offers."""
    try:
        client = tls_context(folder.authority, certificate, folder.key)
    except VocsenseError as error:
        raise VocsenseError("The certificate is damaged, or is not for this box's key.") from error
    client.check_hostname, client.verify_mode = False, ssl.CERT_NONE
    server = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    server.load_cert_chain(certificate, folder.key)
    server.load_verify_locations(folder.authority)
    server.verify_mode = ssl.CERT_REQUIRED
    server.verify_flags |= NO_CHECK_TIME
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    ends = client.wrap_bio(down, up), server.wrap_bio(up, down, server_side=True)
    try:
        for end in ends * 3:
            with suppress(ssl.SSLWantReadError):
                end.do_handshake()
    except ssl.SSLError as error:
        raise VocsenseError("The certificate is not one that this site's authority gave to a box.") from error
    return ends[1].getpeercert()
