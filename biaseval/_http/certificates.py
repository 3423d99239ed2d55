"""Which certificate authorities are trusted: the system's own, unless a variable names others."""

import os
import ssl
import sys
from functools import cache
from pathlib import Path

import certifi

_HAS_NATIVE_STORE = sys.platform in ("win32", "darwin")
# Python from conda or uv may not look where the distribution keeps its certificates.
_SYSTEM_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
)


class CertificateError(ConnectionError):
    """The server's certificate was rejected, so a retry can't help."""


def ssl_context() -> ssl.SSLContext:
    return _context_for(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _context_for(file: str | None, folder: str | None) -> ssl.SSLContext:
    if file:
        return ssl.create_default_context(cafile=file)
    if folder:
        return ssl.create_default_context(capath=folder)
    context = _native_context() if _HAS_NATIVE_STORE else _openssl_context()
    context.load_verify_locations(certifi.where())  # a slim container has no store of its own
    return context


def _native_context() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _openssl_context() -> ssl.SSLContext:
    """Not truststore: on Linux it reads the whole store again for every connection."""
    context = ssl.create_default_context()
    loaded = ssl.get_default_verify_paths().cafile
    bundle = next((path for path in map(Path, _SYSTEM_BUNDLES) if os.access(path, os.R_OK)), None)
    if bundle and bundle.stat().st_size and not (loaded and bundle.samefile(loaded)):
        context.load_verify_locations(bundle)
    return context


def rejected_certificate(error: BaseException | None) -> CertificateError | None:
    """The error to raise, if a rejected certificate is what caused `error`."""
    while error and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    if error is None:
        return None
    why = (getattr(error, "verify_message", None) or str(error)).rstrip(".")
    return CertificateError(
        f"its certificate was rejected: {why}. If your company signs its own, add its CA to the "
        "system's store, or set SSL_CERT_FILE to a file that holds it"
    )
