"""Certificates for the tests' own servers."""

import subprocess


def self_signed(directory, stem="own", names="IP:127.0.0.1", subject="/CN=dsec tests", rsa=False):
    """Returns the paths of the certificate, STEM.pem, and of its key."""
    certificate, key = directory / f"{stem}.pem", directory / f"{stem}.key"
    algorithm = ["rsa:2048"] if rsa else ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    request = ["openssl", "req", "-x509", "-newkey", *algorithm, "-nodes", "-subj", subject]
    request += ["-addext", f"subjectAltName={names}", "-out", certificate, "-keyout", key]
    subprocess.run(request, check=True, capture_output=True)
    return certificate, key
