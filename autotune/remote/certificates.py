"""The folder of certificates that a tracker, its workers and its tuners share."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from tensorc import ArgumentError

AUTHORITY, CERTIFICATE, KEY = FILES = "ca.pem", "cert.pem", "key.pem"
VALID_DAYS = 5 * 365


def make_certificates(folder: Path) -> None:
    if present := [name for name in FILES if os.path.lexists(folder / name)]:
        raise ArgumentError(f"{folder / present[0]} exists, and is never overwritten")
    contents = _issue()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, content in contents.items():
        mode = 0o600 if name == KEY else 0o644
        with open(os.open(folder / name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content)


def security(folder: Path | None) -> Any:
    """Dask's settings for mutual TLS, or for none."""
    from distributed import Security

    if folder is None:
        return Security(require_encryption=False)
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise ArgumentError(f"{folder} has no {missing[0]}; `autotune certs DIR` makes the folder")
    files = {"tls_ca_file": str(folder / AUTHORITY)}
    for role in ("client", "scheduler", "worker"):
        files[f"tls_{role}_cert"] = str(folder / CERTIFICATE)
        files[f"tls_{role}_key"] = str(folder / KEY)
    settings = Security(require_encryption=True, **files)
    try:
        settings.get_connection_args("client")
    except ssl.SSLError as error:
        raise ArgumentError(f"can't use the certificates in {folder}: {error}") from None
    return settings


def _issue() -> dict[str, bytes]:
    """A new authority signs one certificate. Its own key is dropped, so it can sign no other."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    issuer = x509.Name.from_rfc4514_string(f"CN=autotune authority {os.urandom(4).hex()}")
    now, pem = datetime.now(UTC), serialization.Encoding.PEM

    def certify(subject: x509.Name, owner: ec.EllipticCurvePrivateKey) -> bytes:
        return (
            x509.CertificateBuilder(issuer, subject, owner.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))  # clocks differ
            .not_valid_after(now + timedelta(days=VALID_DAYS))
            .add_extension(x509.BasicConstraints(owner is signer, None), critical=True)
            .sign(signer, hashes.SHA256())
            .public_bytes(pem)
        )

    return {
        AUTHORITY: certify(issuer, signer),
        CERTIFICATE: certify(x509.Name.from_rfc4514_string("CN=autotune"), key),
        KEY: key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        ),
    }
