"""Throwaway certificates, keys and kubeconfigs, readable by their owner alone."""

import base64
import datetime
import ipaddress
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


def write_private(path: Path, content: str | bytes, mode: int = 0o600) -> Path:
    """Write a file all at once: a reader sees the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix="..")
    with os.fdopen(descriptor, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)
        os.fchmod(descriptor, mode)
    os.replace(draft, path)
    return path


def write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    encoding, layout = serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL
    write_private(path, key.private_bytes(encoding, layout, serialization.NoEncryption()))
    return key


def write_certificates(folder: Path, name: str, addresses: Sequence[str]) -> None:
    """Write `ca.crt`, and `tls.crt` with `tls.key`, good for a server on `addresses` and for a client."""
    authority, key = ec.generate_private_key(ec.SECP256R1()), write_key(folder / "tls.key")
    issuer = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, f"{name}-ca"[-64:])])
    now = datetime.datetime.now(datetime.UTC)

    def issue(file: str, subject: x509.Name, owner: ec.EllipticCurvePrivateKey, *more: x509.ExtensionType) -> None:
        builder = x509.CertificateBuilder(
            issuer_name=issuer,
            subject_name=subject,
            public_key=owner.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - datetime.timedelta(hours=1),
            not_valid_after=now + datetime.timedelta(days=365),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(owner.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(authority.public_key()),
            *more,
        ):
            builder = builder.add_extension(extension, critical=isinstance(extension, x509.BasicConstraints))
        write_private(folder / file, builder.sign(authority, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))

    signs_certificates = x509.KeyUsage(True, False, False, False, False, True, False, False, False)
    issue("ca.crt", issuer, authority, x509.BasicConstraints(ca=True, path_length=0), signs_certificates)
    hosts = [x509.DNSName("localhost"), *(x509.IPAddress(ipaddress.ip_address(address)) for address in addresses)]
    issue(
        "tls.crt",
        x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)]),
        key,
        x509.SubjectAlternativeName(hosts),
        x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
    )


def write_kubeconfig(path: Path, name: str, url: str, ca_file: Path, token: str, namespace: str = "default") -> Path:
    """A kubeconfig that stands alone, with one context called `name`."""
    authority = base64.b64encode(ca_file.read_bytes()).decode()
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": url, "certificate-authority-data": authority}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
    }
    return write_private(path, yaml.safe_dump(config))
