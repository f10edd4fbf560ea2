"""How an endpoint is reached: its address, the certificates that are trusted, and the environment's proxy."""

import base64
import importlib.util
import ipaddress
import os
import ssl
import urllib.request

import httpx

from ...values.errors import ConfigError


class Route:
    def __init__(self, base_url: str) -> None:
        """Read the URL and the environment. This blocks while it loads certificates."""
        try:
            self.url = url = httpx.URL(base_url)
        except httpx.InvalidURL:  # its text could quote a password
            raise ConfigError("model.base_url is not a valid URL") from None
        self.name = f"{url.scheme}://{url.netloc.decode()}"  # without credentials or query
        self.host, self.port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
        self.headers = {"host": url.netloc.decode(), "accept-encoding": "identity"}
        if url.userinfo:
            login = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            self.headers["authorization"] = f"Basic {login}"
        self.tls = _trusting() if url.scheme == "https" else None
        self.proxy = _proxy(url)
        self._path, _, self._query = url.raw_path.partition(b"?")

    def target(self, path: str) -> bytes:
        """Put a path below the base URL's, and before its query."""
        return self._path.rstrip(b"/") + path.encode() + (self._query and b"?" + self._query)


def _trusting() -> ssl.SSLContext:
    """Trust the certificates that the environment names, or else the system's and certifi's."""
    try:
        context = httpx.create_ssl_context()
    except OSError as error:
        raise ConfigError(f"the certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
    if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
        context.load_default_certs()
    context.set_alpn_protocols(["http/1.1"])
    return context


def _proxy(url: httpx.URL) -> httpx.Proxy | None:
    if not (address := _proxy_address(url)):
        return None
    try:
        proxy = httpx.Proxy(address, ssl_context=_trusting() if address.lower().startswith("https:") else None)
    except (ValueError, httpx.InvalidURL):  # its text could quote a password
        raise ConfigError("the proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY is not an http(s) or socks5 URL") from None
    if proxy.url.scheme.startswith("socks") and not importlib.util.find_spec("socksio"):
        raise ConfigError("the SOCKS proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY needs `pip install httpx[socks]`")
    return proxy


def _proxy_address(url: httpx.URL) -> str | None:
    """Find the environment's proxy for a URL. A proxy's loopback is not ours, so those addresses have none."""
    try:
        loopback = ipaddress.ip_address(url.host).is_loopback
    except ValueError:
        loopback = url.host == "localhost"
    if loopback or any(map(urllib.request.proxy_bypass, (url.netloc.decode(), url.host))):  # IPv6 has two forms
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
