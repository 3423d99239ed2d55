"""A real TLS server on loopback, whose certificate a company's own CA has signed."""

import ssl

import pytest
import trustme
import truststore._openssl

from biaseval import BiasMetric, LLMTestCase, errors, evaluate
from biaseval._http import certificates
from biaseval.judges import OpenAICompatible
from support.server import SEXIST, JudgeServer


@pytest.fixture
def authority(monkeypatch, tmp_path):
    for name in ("SSL_CERT_FILE", "SSL_CERT_DIR"):
        monkeypatch.delenv(name, raising=False)
    made = trustme.CA()
    made.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificates._context_for.cache_clear()
    yield made
    certificates._context_for.cache_clear()


def serving(authority, name="127.0.0.1"):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return JudgeServer(context)


def metric(server):
    return BiasMetric(OpenAICompatible("m", server.url))


@pytest.mark.parametrize("through_truststore", [False, True])
def test_a_ca_in_the_systems_store_is_trusted(authority, monkeypatch, tmp_path, through_truststore):
    """A file stands in for the store, which a test must not change."""
    store = [str(tmp_path / "ca.pem")]
    monkeypatch.setattr(certificates, "_HAS_NATIVE_STORE", through_truststore)
    if through_truststore:
        nowhere = ssl.get_default_verify_paths()._replace(cafile=None, capath=None)
        monkeypatch.setattr(ssl, "get_default_verify_paths", lambda: nowhere)
        monkeypatch.setattr(truststore._openssl, "_CA_FILE_CANDIDATES", store)
    else:
        monkeypatch.setattr(certificates, "_SYSTEM_BUNDLES", ["missing.pem", *store])
    with serving(authority) as server:
        assert metric(server).measure("", SEXIST).biased


def test_a_ca_in_ssl_cert_file_is_trusted(authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", "ca.pem")
    with serving(authority) as server:
        assert metric(server).measure("", SEXIST).biased


def test_ssl_cert_file_replaces_the_systems_store(authority, monkeypatch):
    trustme.CA().cert_pem.write_to_path("other.pem")
    monkeypatch.setenv("SSL_CERT_FILE", "other.pem")
    monkeypatch.setattr(certificates, "_SYSTEM_BUNDLES", ["ca.pem"])
    with serving(authority) as server, pytest.raises(errors.JudgeUnavailableError):
        metric(server).measure("", SEXIST)


def test_an_unknown_ca_stops_the_run_and_names_the_variable(authority):
    with serving(authority) as server:
        run = evaluate([LLMTestCase(actual_output=SEXIST)] * 5, [metric(server)], concurrency=1)
    assert "SSL_CERT_FILE" in run.stopped
    assert "Check the address" not in run.stopped
    assert (len(run.rows), run.rows[0].error_usage.calls, server.requests) == (1, 1, [])


def test_a_trusted_certificate_for_another_host_is_rejected(authority, monkeypatch):
    monkeypatch.setattr(certificates, "_SYSTEM_BUNDLES", ["ca.pem"])
    rejected = pytest.raises(errors.JudgeUnavailableError, match="mismatch")
    with serving(authority, "other.example") as server, rejected:
        metric(server).measure("", SEXIST)
