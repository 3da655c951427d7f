"""Certificate authorities made on the spot, and nodes that serve TLS."""
import ipaddress
import socket
import ssl
from contextlib import suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any, NamedTuple

import pika
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.cluster import HOST, HTTP_DISTANCE, PATIENCE_S, Node, free_ports

PEM = serialization.Encoding.PEM
LOOPBACK = x509.IPAddress(ipaddress.ip_address(HOST))


def in_days(days: int) -> datetime:
    return datetime.now(timezone.utc) + timedelta(days=days)


def dial(port: int) -> socket.socket:
    return socket.create_connection((HOST, port), PATIENCE_S)


class Identity(NamedTuple):
    certificate: x509.Certificate
    key: Any

    @property
    def pem(self) -> bytes:
        return self.certificate.public_bytes(PEM)

    def key_pem(self, password: bytes = b"") -> bytes:
        lock = (serialization.BestAvailableEncryption(password) if password
                else serialization.NoEncryption())
        return bytes(self.key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, lock))

    def revocation_of(self, other: "Identity") -> bytes:
        entry = x509.RevokedCertificateBuilder(other.certificate.serial_number, in_days(-1)).build()
        return x509.CertificateRevocationListBuilder(
            self.certificate.subject, in_days(-1), in_days(1), [], [entry],
        ).sign(self.key, hashes.SHA256()).public_bytes(PEM)


def issue(subject: str, issuer: Identity | None = None, *names: x509.GeneralName, days: int = 30,
          key: Any = None, is_authority: bool = False) -> Identity:
    key = key or ec.generate_private_key(ec.SECP256R1())
    name = x509.Name.from_rfc4514_string(subject)
    draft = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else name, name, key.public_key(),
        x509.random_serial_number(), in_days(-2), in_days(days),
    ).add_extension(x509.BasicConstraints(is_authority or not issuer, None), critical=True)
    if names:
        draft = draft.add_extension(x509.SubjectAlternativeName(names), critical=False)
    return Identity(draft.sign(issuer.key if issuer else key, hashes.SHA256()), key)


class Secured:
    """Gives a node that has yet to start a certificate and two TLS ports."""

    def __init__(self, node: Node, key: Any = None) -> None:
        self.node = node
        self.authority = issue("CN=authority")
        self.port = free_ports(1)[0]
        self.https_port = self.port + HTTP_DISTANCE
        self.ca_file, self.cert_file, self.key_file = (
            node.folder / f"{name}.pem" for name in ("ca", "cert", "key"))
        self.ca_file.write_bytes(self.authority.pem)
        self.key_file.touch(0o600)
        self.install(issue("CN=first", self.authority, LOOPBACK, key=key))
        node.settings |= {
            "amqps_listen": f"{HOST}:{self.port}", "https_listen": f"{HOST}:{self.https_port}",
            "tls_cert": str(self.cert_file), "tls_key": str(self.key_file)}

    def install(self, identity: Identity) -> None:
        self.cert_file.write_bytes(identity.pem)
        self.key_file.write_bytes(identity.key_pem())

    def context(self, client: Identity | None = None) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=self.authority.pem.decode())
        if client:
            both = Path(self.node.folder, "client.pem")
            both.write_bytes(client.pem + client.key_pem())
            context.load_cert_chain(both)
        return context

    def shake_hands(self, port: int = 0, context: ssl.SSLContext | None = None) -> ssl.SSLSocket:
        context = context or self.context()
        return context.wrap_socket(dial(port or self.port), server_hostname=HOST)

    def client_hello(self) -> bytes:
        outgoing = ssl.MemoryBIO()
        with suppress(ssl.SSLWantReadError):
            self.context().wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=HOST).do_handshake()
        return outgoing.read()

    def connect(self, client: Identity | None = None, **options: Any) -> pika.BlockingConnection:
        return pika.BlockingConnection(pika.ConnectionParameters(
            HOST, self.port, ssl_options=pika.SSLOptions(self.context(client), HOST),
            socket_timeout=PATIENCE_S, stack_timeout=PATIENCE_S, **options))
