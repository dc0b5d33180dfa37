"""Certificates for tests of TLS."""

import datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

import tailrace as tr


def certificates(folder):
    """Gives what makes the TLS settings of one more holder, all under one new authority."""
    folder.mkdir()
    now, authority_key = datetime.datetime.now(datetime.UTC), ec.generate_private_key(ec.SECP256R1())

    def issue(name, key, extension):
        subject, issuer = (x509.Name.from_rfc4514_string(f"CN={x}") for x in (name, folder.name))
        period = now - datetime.timedelta(1), now + datetime.timedelta(1)
        builder = x509.CertificateBuilder(
            issuer, subject, key.public_key(), x509.random_serial_number(), *period
        )
        signed = builder.add_extension(extension, critical=False).sign(authority_key, hashes.SHA256())
        (path := folder / f"{name}.pem").write_bytes(signed.public_bytes(serialization.Encoding.PEM))
        return path

    authority = issue(folder.name, authority_key, x509.BasicConstraints(True, None))

    def holder(name, server_name="workers"):
        key, formats = ec.generate_private_key(ec.SECP256R1()), serialization
        private = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.NoEncryption())
        (path := folder / f"{name}.key").write_bytes(private)
        names = x509.SubjectAlternativeName([x509.DNSName(name)])
        return tr.cluster.TLS(issue(name, key, names), path, authority, server_name)

    return holder
