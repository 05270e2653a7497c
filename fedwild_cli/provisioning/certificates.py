"""The deployment's certificate authority, and the server certificate that it signs."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from fedwild.errors import InputError
from fedwild.storage import write_atomically
from fedwild_cli.provisioning.keys import SECRET
from fedwild_cli.provisioning.registry import ip_address

CA_CERTIFICATE, CA_KEY = "ca.crt", "ca.key"
SERVER_CERTIFICATE, SERVER_KEY = "server.crt", "server.key"
AUTHORITY_LIFE, SERVER_LIFE = timedelta(days=3650), timedelta(days=825)
RENEW_WITHIN = timedelta(days=180)
LOCAL_NAMES = ("superlink", "localhost", "127.0.0.1")
"""The server's names in Compose, and for its own processes."""

Key = ec.EllipticCurvePrivateKey


def create_authority(folder: Path) -> None:
    """Write a new CA."""
    key, name = ec.generate_private_key(ec.SECP256R1()), _name("FedWild deployment CA")
    certificate = (
        _draft(name, name, key, AUTHORITY_LIFE)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_key_usage(signs_certificates=True), critical=True)
        .sign(key, hashes.SHA256())
    )
    _write_key(folder / CA_KEY, key)
    write_atomically(folder / CA_CERTIFICATE, certificate.public_bytes(serialization.Encoding.PEM))


def issue_server_certificate(authority: Path, server: Path, host: str) -> datetime:
    """Write the server's certificate, and its key unless it has one. Return the expiry."""
    signer, issuer = _read_key(authority / CA_KEY), _read_certificate(authority / CA_CERTIFICATE)
    if not (server / SERVER_KEY).exists():
        _write_key(server / SERVER_KEY, ec.generate_private_key(ec.SECP256R1()))
    names = [
        x509.IPAddress(address) if (address := ip_address(name)) else x509.DNSName(name)
        for name in dict.fromkeys([host, *LOCAL_NAMES])
    ]
    signer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key())
    certificate = (
        _draft(_name("FedWild server"), issuer.subject, _read_key(server / SERVER_KEY), SERVER_LIFE)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .add_extension(_key_usage(signs_certificates=False), critical=True)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(signer_id, critical=False)
        .sign(signer, hashes.SHA256())
    )
    content = certificate.public_bytes(serialization.Encoding.PEM)
    write_atomically(server / SERVER_CERTIFICATE, content)
    return certificate.not_valid_after_utc


def needs_certificate(server: Path) -> bool:
    """Say whether the server has no certificate, or one that expires soon."""
    if not (server / SERVER_CERTIFICATE).exists():
        return True
    expiry = _read_certificate(server / SERVER_CERTIFICATE).not_valid_after_utc
    return expiry - datetime.now(UTC) < RENEW_WITHIN


def _draft(
    subject: x509.Name, issuer: x509.Name, key: Key, life: timedelta
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    return x509.CertificateBuilder(
        issuer_name=issuer,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - timedelta(hours=1),  # for clocks that run behind
        not_valid_after=now + life,
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)


def _key_usage(signs_certificates: bool) -> x509.KeyUsage:
    return x509.KeyUsage(
        digital_signature=not signs_certificates,
        key_cert_sign=signs_certificates,
        crl_sign=signs_certificates,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )


def _name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _write_key(path: Path, key: Key) -> None:
    content = key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    write_atomically(path, content, SECRET)


def _read_key(path: Path) -> Key:
    try:
        if isinstance(key := serialization.load_pem_private_key(path.read_bytes(), None), Key):
            return key
    except (OSError, TypeError, ValueError):
        pass
    raise InputError(
        f"{path} is missing or damaged, and the server needs a certificate. Restore it."
    )


def _read_certificate(path: Path) -> x509.Certificate:
    try:
        return x509.load_pem_x509_certificate(path.read_bytes())
    except (OSError, ValueError):
        raise InputError(f"{path} is missing or damaged. Restore it from a copy.") from None
