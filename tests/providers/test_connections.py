"""TLS, proxies and the reuse of connections."""

import os
import shutil
import ssl
import subprocess
from contextlib import closing

import pytest

from stillframe import ProviderError, Runtime
from stillframe_actors.provider.http.route import Route
from tests.providers.test_faults import Backoffs
from tests.support.provider import Fail, MockProvider


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    if not shutil.which("openssl") and not os.environ.get("CI"):
        pytest.skip("needs openssl")
    folder = tmp_path_factory.mktemp("tls")
    making = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    naming = "-subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{making} {naming}".split(), cwd=folder, check=True, capture_output=True)
    return folder / "cert.pem"


async def test_a_servers_certificate_must_be_trusted(certificate, monkeypatch):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, certificate.with_name("key.pem"))
    with closing(MockProvider(tls)) as provider:
        async with Runtime(config=provider.config()) as runtime:
            session = await runtime.session()
            with pytest.raises(ProviderError, match="CERTIFICATE_VERIFY_FAILED"):
                await session.send("Hello")
            assert len(await session.receipts()) == 1 and not provider.requests
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        async with Runtime(config=provider.config()) as runtime:
            assert (await (await runtime.session()).send("Hello")).text == "ok"


@pytest.mark.parametrize(("host", "proxied"), [("provider.localhost", True), ("127.0.0.1", False)])
async def test_the_environments_proxy_is_used_except_for_loopback(start, provider, monkeypatch, host, proxied):
    """The mock is its own proxy. A request that comes through one names the whole URL."""
    monkeypatch.setenv("http_proxy", provider.url.removesuffix("/v1"))
    monkeypatch.setenv("no_proxy", "")
    url = provider.url.replace("127.0.0.1", host)
    async with start({"model": {"base_url": url}}) as runtime:
        await (await runtime.session()).send("Hello")
    assert provider.last.path == (url if proxied else "/v1") + "/chat/completions"


async def test_one_connection_serves_sessions_in_turn_even_after_a_refusal(start, provider):
    provider.script("ok", Fail(429, headers={"retry-after": "0"}))
    async with start() as runtime:
        for _ in range(3):
            await (await runtime.session()).send("Hello")
    assert len(provider.requests) == 4 and len({request.port for request in provider.requests}) == 1


async def test_a_compressed_reply_that_is_cut_short_is_retried(start, provider):
    provider.script(Fail(200, b"\x1f\x8b", {"content-encoding": "gzip"}))
    async with start(clock=Backoffs()) as runtime:
        reply = await (await runtime.session()).send("one")
    assert reply.text == "ok" and "compressed its reply" in reply.receipts[0].error


async def test_a_proxy_that_refuses_a_tunnel_is_named_without_its_login(start, provider, monkeypatch):
    """The mock, which knows no CONNECT, is the proxy."""
    proxy = provider.url.removeprefix("http://").removesuffix("/v1")
    monkeypatch.setenv("https_proxy", f"http://me:secret@{proxy}")
    monkeypatch.setenv("no_proxy", "")
    async with start({"model": {"base_url": "https://provider.localhost/v1"}}, clock=Backoffs()) as runtime:
        with pytest.raises(ProviderError, match=f"through the proxy {proxy} failed: 501"):
            await (await runtime.session()).send("Hello")


@pytest.mark.parametrize(("listed", "host"), [("fd00::1", "[fd00::1]:8"), (".team.test", "a.team.test:8")])
def test_no_proxy_may_name_a_host_without_its_port(monkeypatch, listed, host):
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:1")
    monkeypatch.setenv("no_proxy", listed)
    assert Route(f"http://{host}").proxy is None and Route("http://other.test").proxy
