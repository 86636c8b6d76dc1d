"""TLS for clients, replication and the bus, with certificates that change while the servers run."""

import ssl
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from tests.tasks.redis.driver import REDIS, REDIS_7, VALKEY
from towline import now, secret_data
from towline.tasks.redis.certificates import tls_files

PEM = serialization.Encoding.PEM


def issue(days=1, uses=None):
    """The files of a TLS Secret, from an authority of their own."""
    authority_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    issuer = x509.Name.from_rfc4514_string(f"CN=authority {x509.random_serial_number()}")

    def certificate(subject, public_key, extension):
        builder = x509.CertificateBuilder(issuer, subject, public_key, x509.random_serial_number())
        builder = builder.not_valid_before(now() - timedelta(days=9)).not_valid_after(now() + timedelta(days=days))
        return builder.add_extension(extension, True).sign(authority_key, hashes.SHA256()).public_bytes(PEM).decode()

    purpose = x509.ExtendedKeyUsage(uses or [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH])
    return {
        "ca.crt": certificate(issuer, authority_key.public_key(), x509.BasicConstraints(True, None)),
        "tls.crt": certificate(x509.Name.from_rfc4514_string("CN=cache"), key.public_key(), purpose),
        "tls.key": key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    }


def served(cluster):
    return {ssl.get_server_certificate((node["ip"], 6379), timeout=10) for node in cluster.nodes()}


@pytest.mark.portable
@pytest.mark.parametrize("image", [REDIS, *(pytest.param(i, marks=pytest.mark.long) for i in (REDIS_7, VALKEY))])
def test_certificates_reload_live_and_a_bad_one_never_reaches_a_pod(fresh, image):
    name, first, second = f"{fresh.name}-tls", issue(), issue()
    cluster = fresh.create(image=image, tls={"secretName": name}, storage={"ephemeral": True})
    cluster.wait_reason("SecretMissing")
    cluster.put_secret(name, **first)
    cluster.tls = {"ssl": True, "ssl_ca_data": first["ca.crt"] + second["ca.crt"], "ssl_check_hostname": False}
    cluster.wait_reason("Healthy")
    uids = cluster.wait_ready().fill().uids()
    assert cluster.secret("connection", "ca.crt") == first["ca.crt"]

    cluster.put_secret(name, **first | {"tls.key": second["tls.key"]})
    assert "not the key of tls.crt" in cluster.wait_reason("SecretInvalid")
    assert cluster.secret("internal", "tls.key") == first["tls.key"]
    cluster.put_secret(name, **second)
    cluster.wait(lambda: served(cluster) == {second["tls.crt"]})
    assert cluster.wait_ready().uids() == uids

    primary, replica = cluster.primary(0), cluster.replica(0)
    cluster.crash(primary)
    cluster.wait(lambda: cluster.primary(0)["id"] == replica["id"])
    cluster.edit(shards=4).wait_ready().check()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (lambda: issue() | {"ca.crt": ""}, "it has no ca.crt"),
        (lambda: issue() | {"tls.key": "not a key"}, "must be PEM"),
        (lambda: issue() | {"ca.crt": issue()["ca.crt"]}, "not issued by ca.crt"),
        (lambda: issue(days=-1), "expired"),
        (lambda: issue(uses=[ExtendedKeyUsageOID.SERVER_AUTH]), "both server and client"),
    ],
)
def test_a_bad_certificate_is_refused(files, message):
    with pytest.raises(ValueError, match=message):
        tls_files({"data": secret_data(**files())})


def test_files_saved_on_windows_are_the_same_files():
    files = issue()
    saved = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    assert tls_files({"data": secret_data(**saved)}) == files
