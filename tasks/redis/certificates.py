"""Checks a TLS Secret before any pod gets it, since a server that restarts with a bad one does not come back."""

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID

from towline import Json, now, secret_text

_KEYS = ("tls.crt", "tls.key", "ca.crt")
_USES = {ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH}


def tls_files(secret: Json) -> dict[str, str]:
    """The three files. Raises `ValueError`."""
    found = {key: (secret_text(secret, key) or "").replace("\r\n", "\n") for key in _KEYS}
    if missing := [key for key, content in found.items() if not content.strip()]:
        raise ValueError(f"it has no {' or '.join(missing)}")
    try:
        chain = x509.load_pem_x509_certificates(found["tls.crt"].encode())
        authorities = x509.load_pem_x509_certificates(found["ca.crt"].encode())
        key = load_pem_private_key(found["tls.key"].encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ValueError(
            "tls.crt and ca.crt must be PEM certificates, and tls.key a PEM key with no password"
        ) from None
    leaf = chain[0]
    if leaf.public_key() != key.public_key():
        raise ValueError("tls.key is not the key of tls.crt")
    if leaf.not_valid_after_utc < now():
        raise ValueError(f"tls.crt expired on {leaf.not_valid_after_utc:%Y-%m-%d}")
    if not any(_vouches(authority, certificate) for authority in authorities for certificate in chain):
        raise ValueError("tls.crt was not issued by ca.crt")
    for extension in leaf.extensions:
        if isinstance(extension.value, x509.ExtendedKeyUsage) and not set(extension.value) >= _USES:
            raise ValueError("tls.crt must allow both server and client authentication, as servers dial each other")
    return found


def _vouches(authority: x509.Certificate, certificate: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True
