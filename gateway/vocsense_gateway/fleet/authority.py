"""A site's certificate authority, and the keys that it keeps in the site's folder."""

import ipaddress
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import cast

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from vocsense_core.errors import VocsenseError
from vocsense_core.files import write_whole

# No box name has an @, so no box can be given the rights of these.
GATEWAY, BROKER = "@gateway", "@broker"

AUTHORITY_FILE = Path("keys/authority.crt")
SITE_CERTIFICATES = {GATEWAY: Path("keys/gateway.crt"), BROKER: Path("broker/broker.crt")}

_AUTHORITY_LIFE = timedelta(days=30 * 365)
_LONG_AGO = datetime(2000, 1, 1, tzinfo=UTC)  # valid even to a box whose clock is years behind
_HOST_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?")


def new_key() -> ec.EllipticCurvePrivateKey:
    return ec.generate_private_key(ec.SECP256R1())


def key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


def pem(signed: x509.Certificate | x509.CertificateRevocationList) -> str:
    return signed.public_bytes(serialization.Encoding.PEM).decode()


def read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except ValueError as error:
        raise VocsenseError(f"{path} is not a certificate: restore it from a backup.") from error


def expiry_ms(certificate: x509.Certificate) -> int:
    return round(certificate.not_valid_after_utc.timestamp() * 1000)


def hosts_of(certificate: x509.Certificate) -> list[str]:
    listed = (e.value for e in certificate.extensions if isinstance(e.value, x509.SubjectAlternativeName))
    return [str(name.value) for names in listed for name in names]


def alternative_names(hosts: Sequence[str]) -> x509.SubjectAlternativeName:
    names: list[x509.GeneralName] = []
    for host in hosts:
        try:
            names.append(x509.IPAddress(ipaddress.ip_address(host)))
        except ValueError:
            if not _HOST_NAME.fullmatch(host):
                raise VocsenseError(f"{host!r} is neither a host name nor an IP address.") from None
            names.append(x509.DNSName(host))
    return x509.SubjectAlternativeName(names)


class Authority:
    def __init__(self, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
        self.certificate, self._key = certificate, key

    @classmethod
    def create(cls, folder: Path, now: datetime) -> Authority:
        key = new_key()
        name = _name(f"vocsense site {x509.random_serial_number() % 16**8:08x}")
        signs = x509.KeyUsage(
            False, False, False, False, False, True, True, False, False
        )  # certificates, CRLs
        certificate = (
            _draft(name, name, key.public_key(), now + _AUTHORITY_LIFE)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(signs, critical=True)
            .sign(key, hashes.SHA256())
        )
        write_pair(folder / AUTHORITY_FILE, certificate, key)
        return cls(certificate, key)

    @classmethod
    def of(cls, folder: Path) -> Authority | None:
        """None for a site on loopback, which has none."""
        path = folder / AUTHORITY_FILE
        # With only some files lost, a box would be enrolled with no key, or revoked with no effect.
        files = [AUTHORITY_FILE, AUTHORITY_FILE.with_suffix(".key"), SITE_CERTIFICATES[BROKER]]
        if not any((folder / file).exists() for file in files):
            return None
        try:
            key = serialization.load_pem_private_key(path.with_suffix(".key").read_bytes(), None)
        except ValueError as error:
            raise VocsenseError(
                f"{path.with_suffix('.key')} is damaged: restore it from a backup."
            ) from error
        certificate = read_certificate(path)
        if key.public_key() != certificate.public_key():
            raise VocsenseError(f"{path} and its key do not belong together: restore both from a backup.")
        return cls(certificate, cast(ec.EllipticCurvePrivateKey, key))

    def issue(
        self, holder: str, key: ec.EllipticCurvePublicKey, until: datetime, hosts: Sequence[str] = ()
    ) -> x509.Certificate:
        """A server's certificate where there are `hosts`, and else a client's."""
        purpose = ExtendedKeyUsageOID.SERVER_AUTH if hosts else ExtendedKeyUsageOID.CLIENT_AUTH
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        draft = (
            _draft(
                _name(holder), self.certificate.subject, key, min(until, self.certificate.not_valid_after_utc)
            )
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .add_extension(issuer, critical=False)
        )
        if hosts:
            draft = draft.add_extension(alternative_names(hosts), critical=False)
        return draft.sign(self._key, hashes.SHA256())

    def renew(self, old: x509.Certificate, until: datetime) -> x509.Certificate:
        """The same holder and key, so that no secret has to travel."""
        holder = str(old.subject.get_attributes_for_oid(NameOID.COMMON_NAME)[0].value)
        return self.issue(holder, cast(ec.EllipticCurvePublicKey, old.public_key()), until, hosts_of(old))

    def revocation_list(self, revoked: Mapping[int, datetime]) -> x509.CertificateRevocationList:
        """`revoked` gives the time for each serial number."""
        draft = (
            x509.CertificateRevocationListBuilder()
            .issuer_name(self.certificate.subject)
            # A broker keeps every list that it has loaded and goes by the latest date, so a longer list
            # must be dated later, even within one second, and never ahead of the broker's clock.
            .last_update(_LONG_AGO + timedelta(seconds=len(revoked)))
            # An expired list would shut out the whole fleet.
            .next_update(self.certificate.not_valid_after_utc)
        )
        for number, time in revoked.items():
            entry = x509.RevokedCertificateBuilder().serial_number(number).revocation_date(time)
            draft = draft.add_revoked_certificate(entry.build())
        return draft.sign(self._key, hashes.SHA256())


def write_pair(path: Path, certificate: x509.Certificate, key: ec.EllipticCurvePrivateKey) -> None:
    path.parent.mkdir(mode=0o700, exist_ok=True)
    write_whole(path.with_suffix(".key"), key_pem(key), secret=True)
    write_whole(path, pem(certificate))


def _name(common: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common)])


def _draft(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePublicKey, until: datetime
) -> x509.CertificateBuilder:
    return x509.CertificateBuilder(
        issuer, subject, key, x509.random_serial_number(), _LONG_AGO, until
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
